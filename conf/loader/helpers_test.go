package loader

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/conf"
)

type fileContents map[string]string

func writeFile(t testing.TB, path, content string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o755))
}

func (f fileContents) writeTempDir(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range f {
		writeFile(t, filepath.Join(dir, name), content)
	}
	return dir
}

func newTOMLSource(t testing.TB, content string) Source {
	t.Helper()
	return Source{File: filepath.Join(fileContents{"corona.toml": content}.writeTempDir(t), "corona.toml")}
}

func newXMLSource(t testing.TB, elements string) Source {
	t.Helper()
	return Source{HadoopDir: fileContents{"corona.xml": formatConfiguration(elements)}.writeTempDir(t)}
}

func formatConfiguration(elements string) string {
	return "<?xml version=\"1.0\"?>\n<configuration>\n" + elements + "\n</configuration>\n"
}

func formatProperty(name, value string) string {
	return "<property><name>" + name + "</name><value>" + value + "</value></property>\n"
}

func requireLoad(t testing.TB, source Source) conf.Config {
	t.Helper()
	config, err := source.Load()
	require.NoError(t, err)
	return config
}

// stripLoadMetadata clears the fields that depend on how config was loaded.
func stripLoadMetadata(config conf.Config) conf.Config {
	config.Warnings, config.InputFiles = nil, nil
	return config
}

func requireSubstrings(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		require.Contains(t, text, part)
	}
}

func requireLoadError(t testing.TB, source Source, parts ...string) {
	t.Helper()
	_, err := source.Load()
	require.Error(t, err, "expected an error that contains %q", parts)
	requireSubstrings(t, err.Error(), parts...)
}

func requireWarnings(t testing.TB, config conf.Config, parts ...string) {
	t.Helper()
	requireSubstrings(t, strings.Join(config.Warnings, "\n"), parts...)
}

func newSlotQuota(n int64) conf.Quota { return conf.Quota{Counts: map[string]int64{conf.CPUs: n}} }
