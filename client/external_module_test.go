package client_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/internal/server"
	"corona/internal/testutil"
)

const externalGoMod = `module example

go 1.27.0

require corona v0.0.0

replace corona => %q
`

func runGoCommand(t *testing.T, directory string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	command := exec.CommandContext(t.Context(), "go", args...)
	command.Dir, command.Stderr = directory, &stderr
	stdout, err := command.Output()
	require.NoError(t, err, "go %v: %s", args, &stderr)
	return string(stdout)
}

func TestExternalModuleSubmitsJob(t *testing.T) {
	repositoryRoot, err := filepath.Abs("..")
	require.NoError(t, err)
	checksums, err := os.ReadFile("../go.sum")
	require.NoError(t, err)
	moduleDirectory := t.TempDir()
	require.NoError(t, os.CopyFS(moduleDirectory, os.DirFS("testdata/external")))
	require.NoError(t, os.WriteFile(filepath.Join(moduleDirectory, "go.mod"), fmt.Appendf(nil, externalGoMod, repositoryRoot), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(moduleDirectory, "go.sum"), checksums, 0o600))

	options := testutil.StartServer(t, server.Options{}).ConnectAsAdmin(t).Options()
	t.Setenv(client.AddrEnv, options.Addrs[0])
	t.Setenv(client.TokenEnv, options.Token)
	// -mod=mod adds the indirect requirements, without downloading the test dependencies as `go mod tidy` would.
	require.Equal(t, "submitted job 1 with 3 tasks\n", runGoCommand(t, moduleDirectory, "run", "-mod=mod", "."))
}

func TestClientDoesNotDependOnServerPackages(t *testing.T) {
	dependencies := strings.Fields(runGoCommand(t, ".", "list", "-deps", "."))
	require.Contains(t, dependencies, "corona/model")
	for _, dependency := range dependencies {
		require.NotRegexp(t, `toml|^corona/(conf|clustermanager|sessions|nodes)(/|$)`, dependency)
	}
}

func TestExportedDeclarationsUseOnlyPublicPackages(t *testing.T) {
	// The constructors in gen-go require thrift.TClient, so NewThriftClient must return it.
	allowedSelectors := []string{"thrift.TClient"}
	for name := range strings.FieldsSeq(runGoCommand(t, ".", "list", "-f", `{{join .GoFiles " "}}`, ".")) {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		importPaths := map[string]string{}
		for _, spec := range file.Imports {
			importPath := strings.Trim(spec.Path.Value, `"`)
			importPaths[path.Base(importPath)] = importPath
		}
		ast.FileExports(file)
		ast.Inspect(file, func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.FuncDecl:
				node.Body = nil
				return node.Recv == nil || isExportedReceiver(node.Recv.List[0].Type)
			case *ast.SelectorExpr:
				qualifier := fmt.Sprint(node.X)
				importPath, selector := importPaths[qualifier], qualifier+"."+node.Sel.Name
				isStandard := !strings.HasPrefix(importPath, "corona/") && !strings.Contains(importPath, ".")
				isPublic := importPath == "corona/model" || strings.HasPrefix(importPath, "corona/gen-go/")
				require.True(t, isStandard || isPublic || slices.Contains(allowedSelectors, selector), "%s exports %s", name, selector)
			}
			return true
		})
	}
}

func isExportedReceiver(receiver ast.Expr) bool {
	if pointer, ok := receiver.(*ast.StarExpr); ok {
		receiver = pointer.X
	}
	return ast.IsExported(fmt.Sprint(receiver))
}
