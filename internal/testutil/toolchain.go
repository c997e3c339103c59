package testutil

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/thrift"
)

// Toolchain is a generator of the Thrift compiler, and the environment in which its code runs.
type Toolchain struct {
	generator string
	env       []string
}

// PythonCommand is the interpreter on PATH, which is a virtual environment's in CI.
const PythonCommand = "python3"

// RequireTool skips the test unless the command probe succeeds.
func RequireTool(t *testing.T, description string, probe ...string) {
	t.Helper()
	if exec.Command(probe[0], probe[1:]...).Run() != nil {
		t.Skip("this test requires", description)
	}
}

// RequireThriftCompiler skips the test unless the Thrift compiler is on PATH.
func RequireThriftCompiler(t *testing.T) {
	t.Helper()
	RequireTool(t, "the Thrift compiler on PATH", "thrift", "--version")
}

// NewToolchain skips the test unless the Thrift compiler is on PATH. generator is the argument of --gen.
func NewToolchain(t *testing.T, generator string, env ...string) Toolchain {
	RequireThriftCompiler(t)
	return Toolchain{generator, env}
}

// RequirePython skips the test unless this machine can run Python examples.
func RequirePython(t *testing.T) Toolchain {
	RequireTool(t, "Python 3.15 with examples/requirements.txt", PythonCommand, "-c", "import sys, thrift; assert sys.version_info >= (3, 15)")
	return NewToolchain(t, "py", "PYTHONPATH=gen-py")
}

// RequireJava skips the test unless this machine can run Java examples. Their classes go in the directory "classes".
func RequireJava(t *testing.T) Toolchain {
	RequireTool(t, "Java 25", "javac", "--release", "25", "--version")
	RequireTool(t, "the libraries of examples/pom.xml on CLASSPATH", "javap", "org.apache.thrift.TBase")
	return NewToolchain(t, "java:generated_annotations=suppress", "CLASSPATH=classes:"+os.Getenv("CLASSPATH"))
}

// RequireNode skips the test unless this machine can run Node.js examples, with the packages installed in dir.
func RequireNode(t *testing.T, dir string) Toolchain {
	modules, _ := filepath.Abs(dir + "/node_modules")
	RequireTool(t, "Node.js 26", "node", "-e", "assert(parseInt(process.versions.node) >= 26)")
	RequireTool(t, "`npm install` in examples/session/node", "test", "-e", modules+"/thrift")
	return NewToolchain(t, "js:node,es6", "NODE_PATH="+modules)
}

// Workspace is a directory with a copy of an example and its generated code.
type Workspace struct {
	Dir string
	Env []string

	t         *testing.T
	generator string
}

// NewWorkspace returns an empty workspace.
func (c Toolchain) NewWorkspace(t *testing.T) *Workspace {
	return &Workspace{Dir: t.TempDir(), Env: append(os.Environ(), c.env...), t: t, generator: c.generator}
}

// GenerateWorkspace copies the files that a glob matches, and compiles IDL files into the same directory.
func (c Toolchain) GenerateWorkspace(t *testing.T, sources string, idlFiles ...string) *Workspace {
	t.Helper()
	w := c.NewWorkspace(t)
	w.copyFiles(idl.Files, "*.thrift")
	w.copyFiles(os.DirFS("."), sources)
	w.CompileIDL(idlFiles...)
	return w
}

// CompileIDL generates code from IDL files in the workspace, and from the files that they include.
func (w *Workspace) CompileIDL(idlFiles ...string) {
	w.t.Helper()
	for _, name := range idlFiles {
		w.RunCommand("thrift", "-r", "--gen", w.generator, name)
	}
}

func (w *Workspace) copyFiles(source fs.FS, glob string) {
	paths, _ := fs.Glob(source, glob)
	for _, path := range paths {
		content, err := fs.ReadFile(source, path)
		require.NoError(w.t, err)
		w.WriteFile(filepath.Base(path), content)
	}
}

// WriteFile creates a file in w.Dir.
func (w *Workspace) WriteFile(name string, content []byte) {
	require.NoError(w.t, os.WriteFile(filepath.Join(w.Dir, name), content, 0o600))
}

// NewCommand prepares a command in the workspace.
func (w *Workspace) NewCommand(args ...string) *exec.Cmd {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = w.Dir, w.Env
	return cmd
}

// RunCommand runs a command that must succeed.
func (w *Workspace) RunCommand(args ...string) {
	w.t.Helper()
	if output, err := w.NewCommand(args...).CombinedOutput(); err != nil {
		w.t.Fatalf("%v: %v\n%s", args, err, output)
	}
}
