package loader

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

type customUnmarshaler struct{}

func (*customUnmarshaler) UnmarshalTOML(any) error { return nil }

func TestDecodeTOML(t *testing.T) {
	type retrySettings struct {
		Retries int `toml:"retries"`
	}
	type job struct {
		retrySettings
		Name     string
		Env      map[string]any             `toml:"env"`
		Custom   customUnmarshaler          `toml:"custom"`
		Services map[string][]retrySettings `toml:"services"`
	}
	for _, text := range buildEncodingVariants(t, "name = 'a'\nretries = 2\nenv.X.y = 1\ncustom.z = 1\n[[services.web]]\nretries = 3\n") {
		var actual job
		require.NoError(t, DecodeTOML("job.toml", []byte(text), &actual))
		require.Equal(t, []any{"a", 2, []retrySettings{{3}}}, []any{actual.Name, actual.Retries, actual.Services["web"]})
	}
	for text, expected := range map[string]string{
		"nmae = 'a'":                   `job.toml: unknown key nmae; did you mean "name"?`,
		"[service.web]\nretries = 1":   `job.toml: unknown key service; did you mean "services"?`,
		"[[services.web]]\nretires= 1": `job.toml: unknown key services.web.retires; did you mean "retries"?`,
		"\nretries = 'x'":              `job.toml: retries: must be an integer without quotes, not "x"`,
		"\nname = a":                   "job.toml:2: name: ",
	} {
		require.ErrorContains(t, DecodeTOML("job.toml", []byte(text), new(job)), expected, text)
	}
}

func TestNestingIsNotCountedInStringsOrComments(t *testing.T) {
	deepNesting := strings.Repeat("[{.", 100)
	for _, text := range []string{
		"# " + deepNesting, `a = "\"` + deepNesting + `"`, `a = '` + deepNesting + `\'`, "a = \"\"\"\n\"" + deepNesting + "\"\"\"\"\nb = '''\n'" + deepNesting + "'''",
		"a = [" + strings.Repeat("1.5, ", 100) + "]", "a = ''\nb = '" + deepNesting + "'",
		"a = [\n'" + strings.Repeat("x", 2*maxKeyLength) + "']",
	} {
		require.NoError(t, DecodeTOML("f", []byte(text), new(map[string]any)))
		require.Equal(t, strings.Count(text, "\n")+2, findLineOverLimit(text+"\nz = "+deepNesting))
	}
}
