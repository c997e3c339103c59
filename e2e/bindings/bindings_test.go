// Package bindings generates code from the output of `corona idl` with the stock Thrift compiler, and compiles or
// loads it. A language whose toolchain is missing is skipped.
package bindings

import (
	"encoding/json"
	"fmt"
	"go/format"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/internal/testutil"
)

func TestMain(m *testing.M) { os.Exit(testutil.Main{M: m}.Run()) }

// generateBindings compiles every IDL file in a new workspace.
func generateBindings(t *testing.T, toolchain testutil.Toolchain) *testutil.Workspace {
	workspace := toolchain.NewWorkspace(t)
	workspace.RunCommand(testutil.BuildBinary(t), "idl", "--out", ".")
	workspace.CompileIDL(findFiles(t, workspace, ".thrift")...)
	return workspace
}

// findFiles returns the relative paths of the files with suffix, and fails the test if there are none.
func findFiles(t *testing.T, workspace *testutil.Workspace, suffix string) (paths []string) {
	require.NoError(t, fs.WalkDir(os.DirFS(workspace.Dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.HasSuffix(path, suffix) {
			paths = append(paths, path)
		}
		return err
	}))
	require.NotEmpty(t, paths, "no file has the suffix %q", suffix)
	return paths
}

// runOnGeneratedFiles generates the bindings, and runs command with the files that have suffix as further arguments.
func runOnGeneratedFiles(t *testing.T, toolchain testutil.Toolchain, suffix string, command ...string) {
	workspace := generateBindings(t, toolchain)
	workspace.RunCommand(append(command, findFiles(t, workspace, suffix)...)...)
}

func TestEveryGeneratorAcceptsTheIDL(t *testing.T) {
	testutil.RequireThriftCompiler(t)
	help, _ := exec.Command("thrift", "--help").CombinedOutput() // the exit code differs between versions
	generators := regexp.MustCompile(`(?m)^  (\w+) \(.*\):$`).FindAllStringSubmatch(string(help), -1)
	require.Greater(t, len(generators), 20)
	for _, match := range generators {
		t.Run(match[1], func(t *testing.T) {
			workspace := generateBindings(t, testutil.NewToolchain(t, match[1]))
			require.Greater(t, len(findFiles(t, workspace, "")), len(findFiles(t, workspace, ".thrift")))
		})
	}
}

func TestPerlBindingsLoad(t *testing.T) {
	testutil.RequireTool(t, "Debian's libthrift-perl and libclass-accessor-perl", "perl", "-MThrift", "-MClass::Accessor", "-e", "")
	// The generated REST wrappers redeclare $request for a parameter of that name, which is harmless.
	const script = `$SIG{__WARN__} = sub { die @_ unless $_[0] =~ /\$request masks/ }; for (@ARGV) { s{^gen-perl/}{}; require $_ }`
	runOnGeneratedFiles(t, testutil.NewToolchain(t, "perl"), ".pm", "perl", "-Igen-perl", "-e", script)
}

func TestPythonBindingsLoad(t *testing.T) {
	const script = `import importlib, sys
for path in sys.argv[1:]:
    importlib.import_module(path.removeprefix("gen-py/").removesuffix(".py").replace("/", "."))`
	runOnGeneratedFiles(t, testutil.RequirePython(t), ".py", testutil.PythonCommand, "-c", script)
}

func TestNodeBindingsLoad(t *testing.T) {
	const script = `for (const path of process.argv.slice(1)) require("./" + path)`
	runOnGeneratedFiles(t, testutil.RequireNode(t, "../../examples/session/node"), ".js", "node", "-e", script)
}

func TestRubyBindingsLoad(t *testing.T) {
	testutil.RequireTool(t, "Debian's ruby-thrift", "ruby", "-rthrift", "-e", "")
	runOnGeneratedFiles(t, testutil.NewToolchain(t, "rb"), ".rb", "ruby", "-Igen-rb", "-e", `ARGV.each { |path| require "./#{path}" }`)
}

func TestPHPBindingsLoad(t *testing.T) {
	const library = "/usr/lib/php"
	testutil.RequireTool(t, "Debian's php-cli", "php", "--version")
	testutil.RequireTool(t, "Debian's php-thrift", "test", "-e", library+"/Base/TBase.php")
	const script = `spl_autoload_register(function ($class) {
		$path = strtr($class, "\\", "/") . ".php";
		require_once str_starts_with($path, "Thrift/") ? "` + library + `" . substr($path, 6) : "gen-php/$path";
	});
	foreach (array_slice($argv, 1) as $path) require_once $path;`
	runOnGeneratedFiles(t, testutil.NewToolchain(t, "php"), ".php", "php", "-r", script)
}

func TestJavaBindingsCompile(t *testing.T) {
	runOnGeneratedFiles(t, testutil.RequireJava(t), ".java", "javac", "-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-d", "classes")
}

func TestCPlusPlusBindingsCompile(t *testing.T) {
	toolchain := testutil.NewToolchain(t, "cpp:no_skeleton")
	compiler, err := exec.LookPath("thrift")
	require.NoError(t, err)
	compiler, err = filepath.EvalSymlinks(compiler)
	require.NoError(t, err)
	includeDirectory := filepath.Join(filepath.Dir(compiler), "../include")
	testutil.RequireTool(t, "g++ and the Boost headers", "g++", "-E", "-include", "boost/version.hpp", "-xc++", os.DevNull)
	testutil.RequireTool(t, "Thrift's C++ headers in "+includeDirectory, "test", "-e", includeDirectory+"/thrift/Thrift.h")
	workspace := generateBindings(t, toolchain)
	var source []byte // one translation unit, so that the headers are parsed once
	for _, path := range findFiles(t, workspace, ".cpp") {
		source = fmt.Appendf(source, "#include %q\n", path)
	}
	workspace.WriteFile("all.cpp", source)
	workspace.RunCommand("g++", "-std=c++23", "-fsyntax-only", "-I", includeDirectory, "all.cpp")
}

func TestRustBindingsCompile(t *testing.T) {
	testutil.RequireTool(t, "cargo", "cargo", "--version")
	workspace := generateBindings(t, testutil.NewToolchain(t, "rs"))
	var source []byte
	for _, path := range findFiles(t, workspace, ".rs") {
		source = fmt.Appendf(source, "pub mod %s;\n", strings.TrimSuffix(path, ".rs"))
	}
	workspace.WriteFile("lib.rs", source)
	manifest, err := os.ReadFile("testdata/Cargo.toml")
	require.NoError(t, err)
	workspace.WriteFile("Cargo.toml", manifest)
	testutil.RequireTool(t, "the crates of testdata/Cargo.toml in cargo's cache", "cargo", "fetch", "--offline", "--manifest-path", workspace.Dir+"/Cargo.toml")
	workspace.RunCommand("cargo", "check", "--offline", "--quiet")
}

// An overlay replaces gen-go/ with the bindings, so that unchanged packages come from the build cache.
func TestGoBindingsCompile(t *testing.T) {
	workspace := generateBindings(t, testutil.NewToolchain(t, "go:skip_remote,package_prefix=corona/gen-go/"))
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	replacements, packages := map[string]string{}, []string{}
	for _, path := range findFiles(t, workspace, ".go") {
		source, err := os.ReadFile(filepath.Join(workspace.Dir, path))
		require.NoError(t, err)
		source, err = format.Source(source)
		require.NoError(t, err, path)
		workspace.WriteFile(path, source)
		replacements[filepath.Join(root, path)] = filepath.Join(workspace.Dir, path)
		packages = append(packages, "./"+filepath.Dir(path))
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replacements})
	require.NoError(t, err)
	workspace.WriteFile("overlay.json", overlay)
	workspace.RunCommand(append([]string{"go", "build", "-C", root, "-overlay", filepath.Join(workspace.Dir, "overlay.json")}, slices.Compact(packages)...)...)
}
