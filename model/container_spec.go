package model

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"path"
	"strings"
	"time"
)

// The limits of a ContainerSpec.
const (
	MaxArgvEnvBytes   = 128<<10 - 1 // combined size; also Linux's limit for a single argument or variable
	MaxPathBytes      = 4095        // a URL or a path
	MaxInputFiles     = 1000
	MaxOutputPatterns = 100
	MaxContainerPorts = 32
	MaxUploadBytes    = 64 << 20 // one uploaded file
	MaxGracePeriod    = time.Hour
)

// NewUploadTooLargeError returns the error for a file whose size exceeds MaxUploadBytes.
func NewUploadTooLargeError(size int64) error {
	return fmt.Errorf("its %d bytes are more than the %d MiB that can be uploaded: give it by URL, or put it in a shared directory",
		size, MaxUploadBytes>>20)
}

// DefaultGracePeriod is the time from SIGTERM to SIGKILL if ContainerSpec.Grace is zero.
const DefaultGracePeriod = 10 * time.Second

// ContainerSpec describes a container's command, environment, input files and outputs.
type ContainerSpec struct {
	// Argv is executed without a shell. A bare Argv[0] is looked up in PATH, a relative one in the working directory.
	Argv  []string    `json:"argv"`
	Env   []string    `json:"env,omitempty"` // NAME=value; a later entry overrides an earlier one
	Files []InputFile `json:"files,omitempty"`
	// Cwd is an absolute working directory. Files are still written to the container directory, CORONA_WORK_DIR.
	Cwd     string        `json:"cwd,omitempty"`
	Timeout time.Duration `json:"timeout,omitempty"` // from the start of the process; zero means none
	Grace   time.Duration `json:"grace,omitempty"`   // zero means DefaultGracePeriod
	// Outputs are globs relative to the container directory. Matching files are retained, directories recursively.
	Outputs []string `json:"outputs,omitempty"`
	// Ports names the grant's ports, in order. FormatPortVariable gives the environment variable of each.
	Ports []string `json:"ports,omitempty"`

	// The manager sets User and Admin from the owner's token, never from the request.
	User  string `json:"user"`
	Admin bool   `json:"admin,omitempty"`
}

// InputFile is a file provided in the container directory. A large file may be shared, and is then read-only.
type InputFile struct {
	Path       string `json:"path"`          // relative; for an archive, the extraction directory, which may be "."
	SHA256     string `json:"sha256"`        // lower-case hex
	URL        string `json:"url,omitempty"` // http or https; empty means that it was uploaded
	Executable bool   `json:"executable,omitempty"`
	Unpack     bool   `json:"unpack,omitempty"` // a zip or tar archive, the latter plain or compressed with gzip, bzip2, xz or zstd
}

// FormatPortVariable returns the environment variable that holds a named port.
func FormatPortVariable(name string) string {
	return "CORONA_PORT_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}

// IsValidDigest reports whether text is a SHA-256 in lower-case hex.
func IsValidDigest(text string) bool {
	return len(text) == 64 && strings.Trim(text, "0123456789abcdef") == ""
}

func (s *ContainerSpec) Validate() error {
	switch {
	case len(s.Argv) == 0 || s.Argv[0] == "":
		return errors.New("the command is empty")
	case s.Cwd != "" && (!path.IsAbs(s.Cwd) || !isValidPathText(s.Cwd)):
		return fmt.Errorf("the working directory %.200q is not an absolute path of up to %d bytes", s.Cwd, MaxPathBytes)
	case s.Cwd != "" && len(s.Outputs) > 0:
		return fmt.Errorf("outputs cannot be collected from the shared working directory %.200q; the files remain there", s.Cwd)
	case s.Timeout < 0:
		return fmt.Errorf("the timeout is negative: %v", s.Timeout)
	case s.Grace < 0 || s.Grace > MaxGracePeriod:
		return fmt.Errorf("the grace period must be from 0 to %v, got %v", MaxGracePeriod, s.Grace)
	}
	return cmp.Or(validateArgvAndEnv(s.Argv, s.Env), validateInputFiles(s.Files), validateOutputPatterns(s.Outputs), validatePortNames(s.Ports))
}

func validateArgvAndEnv(args, env []string) error {
	totalBytes := 0
	for _, arg := range args {
		if strings.Contains(arg, "\x00") {
			return fmt.Errorf("the argument %.200q contains a NUL byte", arg)
		}
		totalBytes += len(arg) + 1
	}
	for _, variable := range env {
		name, _, found := strings.Cut(variable, "=")
		if !found || name == "" {
			return fmt.Errorf("the environment entry %.200q is not NAME=value", variable)
		}
		if strings.Contains(variable, "\x00") {
			return fmt.Errorf("the environment variable %.200q contains a NUL byte", name)
		}
		totalBytes += len(variable) + 1
	}
	if totalBytes > MaxArgvEnvBytes {
		return fmt.Errorf("the arguments and environment total %d bytes, and the limit is %d: put the rest in a file", totalBytes, MaxArgvEnvBytes)
	}
	return nil
}

func isValidPathText(text string) bool {
	return len(text) <= MaxPathBytes && !strings.Contains(text, "\x00")
}

// isLocalPath reports whether name is a relative path that does not escape its base directory.
func isLocalPath(name string) bool {
	return name != "" && isValidPathText(name) && fs.ValidPath(path.Clean(name))
}

func validateInputFiles(files []InputFile) error {
	if len(files) > MaxInputFiles {
		return fmt.Errorf("%d files are more than the limit of %d: put them in an archive", len(files), MaxInputFiles)
	}
	regularFiles, totalBytes := make(map[string]bool, len(files)), 0
	for _, file := range files {
		if err := file.validate(); err != nil {
			return fmt.Errorf("file %.200q: %w", file.Path, err)
		}
		totalBytes += len(file.Path) + len(file.URL)
		if totalBytes > MaxArgvEnvBytes {
			return fmt.Errorf("the files' paths and URLs total at least %d bytes, and the limit is %d", totalBytes, MaxArgvEnvBytes)
		}
		if name := path.Clean(file.Path); !file.Unpack {
			if regularFiles[name] {
				return fmt.Errorf("two files are named %.200q", name)
			}
			regularFiles[name] = true
		}
	}
	return nil
}

func (f *InputFile) validate() error {
	if !isLocalPath(f.Path) || !f.Unpack && path.Clean(f.Path) == "." {
		return fmt.Errorf("the path must be relative and stay inside the container's directory, and may have %d bytes", MaxPathBytes)
	}
	if !IsValidDigest(f.SHA256) {
		return fmt.Errorf("its sha256 must be 64 lower-case hex digits, got %.80q", f.SHA256)
	}
	if f.URL == "" {
		return nil
	}
	if parsed, err := url.Parse(f.URL); err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Host == "" || !isValidPathText(f.URL) {
		return fmt.Errorf("its URL must be an absolute http:// or https:// address of up to %d bytes", MaxPathBytes)
	}
	return nil
}

func validateOutputPatterns(globs []string) error {
	if len(globs) > MaxOutputPatterns {
		return fmt.Errorf("%d output patterns are more than the limit of %d", len(globs), MaxOutputPatterns)
	}
	for _, glob := range globs {
		if _, err := path.Match(glob, ""); err != nil || !isLocalPath(glob) {
			return fmt.Errorf("output %.200q must be a glob inside the container's directory, such as out/*.csv, of up to %d bytes", glob, MaxPathBytes)
		}
	}
	return nil
}

func validatePortNames(names []string) error {
	if len(names) > MaxContainerPorts {
		return fmt.Errorf("%d ports are more than the limit of %d", len(names), MaxContainerPorts)
	}
	usedVariables := make(map[string]bool, len(names))
	for _, name := range names {
		if !isSafeFileName(name) || strings.Contains(name, ".") {
			return fmt.Errorf("the port name %.200q must be letters, digits, '_' or '-'", name)
		}
		variable := FormatPortVariable(name)
		if usedVariables[variable] {
			return fmt.Errorf("two ports would share the variable %s", variable)
		}
		usedVariables[variable] = true
	}
	return nil
}
