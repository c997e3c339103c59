package model_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/internal/idlconv"
	"corona/model"
)

var testDigest = strings.Repeat("ab", 32)

func newCompleteSpec() *model.ContainerSpec {
	return &model.ContainerSpec{
		Argv: []string{"./run", ""}, Env: []string{"A=b=c", "EMPTY="}, Timeout: time.Second, Grace: time.Minute,
		Files: []model.InputFile{
			{Path: "./run", SHA256: testDigest, Executable: true}, {Path: ".", SHA256: testDigest, URL: "https://example.com/a.tgz", Unpack: true},
		},
		Outputs: []string{"out/", "*.csv"}, Ports: []string{"http", "web-ui"}, User: "ada", Admin: true,
	}
}

func TestContainerSpecValidationErrors(t *testing.T) {
	require.NoError(t, newCompleteSpec().Validate())
	for _, testCase := range []struct {
		expectedError string
		modifySpec    func(*model.ContainerSpec)
	}{
		{"command is empty", func(s *model.ContainerSpec) { s.Argv = nil }},
		{"NUL byte", func(s *model.ContainerSpec) { s.Argv[1] = "a\x00" }},
		{"not NAME=value", func(s *model.ContainerSpec) { s.Env[0] = "=x" }},
		{"put the rest in a file", func(s *model.ContainerSpec) { s.Argv[1] = strings.Repeat("x", model.MaxArgvEnvBytes) }},
		{"not an absolute path", func(s *model.ContainerSpec) { s.Cwd = "here" }},
		{"shared working directory", func(s *model.ContainerSpec) { s.Cwd = "/here" }},
		{"negative", func(s *model.ContainerSpec) { s.Timeout = -1 }},
		{"grace period", func(s *model.ContainerSpec) { s.Grace = 2 * time.Hour }},
		{"stay inside", func(s *model.ContainerSpec) { s.Files[0].Path = "a/../../b" }},
		{"stay inside", func(s *model.ContainerSpec) { s.Files[0].Path = "/etc/passwd" }},
		{"stay inside", func(s *model.ContainerSpec) { s.Files[0].Path = "." }},
		{"hex digits", func(s *model.ContainerSpec) { s.Files[0].SHA256 = testDigest[:30] + "/../" + testDigest[:30] }},
		{"http://", func(s *model.ContainerSpec) { s.Files[1].URL = "file:///etc/passwd" }},
		{"two files", func(s *model.ContainerSpec) { s.Files[1] = model.InputFile{Path: "run", SHA256: testDigest} }},
		{"put them in an archive", func(s *model.ContainerSpec) { s.Files = make([]model.InputFile, model.MaxInputFiles+1) }},
		{"must be a glob", func(s *model.ContainerSpec) { s.Outputs[0] = "../*" }},
		{"must be a glob", func(s *model.ContainerSpec) { s.Outputs[0] = "[" }},
		{"port name", func(s *model.ContainerSpec) { s.Ports[0] = "a=b" }},
		{"CORONA_PORT_WEB_UI", func(s *model.ContainerSpec) { s.Ports[0] = "WEB_UI" }},
	} {
		spec := newCompleteSpec()
		testCase.modifySpec(spec)
		require.ErrorContains(t, spec.Validate(), testCase.expectedError)
	}
}

func TestIDsAreSafeAsFileNames(t *testing.T) {
	for name, isValid := range map[string]bool{"web.0-1_a": true, "": false, "..": false, ".index": false, "a/b": false, "a b": false, strings.Repeat("x", 129): false} {
		if err := (model.ContainerID{Session: "s", Name: name}).Validate(); (err == nil) != isValid {
			t.Errorf("%q: %v", name, err)
		}
	}
}

func TestIDLConversionRoundTrip(t *testing.T) {
	exit := model.ExitStatus{Reason: model.ExitTimedOut, Code: 143, Signal: 15, Diagnostics: "late", RunTime: time.Millisecond}
	for _, pair := range [][2]any{
		{newCompleteSpec(), idlconv.FromLaunchSpec(idlconv.ToLaunchSpec(newCompleteSpec()), "ada", true)},
		{exit, idlconv.FromExit(idlconv.ToExit(exit))},
		{int64(1), idlconv.ToLaunchSpec(&model.ContainerSpec{Timeout: time.Microsecond}).TimeoutMs},
		{true, idlconv.ToDuration(math.MaxInt64, time.Millisecond) > 100*365*24*time.Hour},
	} {
		require.Equal(t, pair[0], pair[1])
	}
}
