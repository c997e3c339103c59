package jobfile

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/sync/errgroup"

	"corona/model"
)

// PreparedJob is a validated spec whose local files have not been uploaded yet.
type PreparedJob struct {
	Spec *model.JobSpec
	// Warnings describe input that is valid but probably a mistake.
	Warnings []string
	uploads  []pendingUpload
}

type pendingUpload struct {
	localPath             string
	groupIndex, fileIndex int
	// emptyDirectories replaces localPath for an archive that UploadFiles generates.
	emptyDirectories []string
}

// placeholderDigest lets a spec pass validation before its files are uploaded.
var placeholderDigest = strings.Repeat("0", 64)

// maxConcurrentUploads is above 1 so that the manager can batch the disk writes of small files.
const maxConcurrentUploads = 16

// UploadFiles calls uploadFile concurrently for each local file, and stores the SHA-256 that it returns in Spec.
func (p *PreparedJob) UploadFiles(ctx context.Context, uploadFile func(ctx context.Context, path string) (string, error)) error {
	filesByLocalPath := map[string][]*model.InputFile{}
	for _, upload := range p.uploads {
		if len(upload.emptyDirectories) > 0 {
			var err error
			if upload.localPath, err = writeDirectoryArchive(upload.emptyDirectories); err != nil {
				return fmt.Errorf("archiving empty directories: %w", err)
			}
			defer os.Remove(upload.localPath)
		}
		filesByLocalPath[upload.localPath] = append(filesByLocalPath[upload.localPath], &p.Spec.Groups[upload.groupIndex].Container.Files[upload.fileIndex])
	}
	uploadGroup, ctx := errgroup.WithContext(ctx)
	uploadGroup.SetLimit(maxConcurrentUploads)
	for localPath, files := range filesByLocalPath {
		uploadGroup.Go(func() error {
			digest, err := uploadFile(ctx, localPath)
			for _, file := range files {
				file.SHA256 = digest
			}
			return err
		})
	}
	return uploadGroup.Wait()
}

func (b *groupBuilder) addFiles() error {
	for _, file := range slices.Concat(b.job.Files, b.Files) {
		addFile := b.addLocalFile
		switch {
		case (file.Source == "") == (file.URL == ""):
			return errors.New("each file requires exactly one of source and url")
		case strings.Contains(file.Source, "://"):
			return fmt.Errorf(`%.200s needs its checksum; in a job file, write { url = "...", sha256 = "..." }`, file.Source)
		case file.Source != "" && file.SHA256 != "":
			return fmt.Errorf("%.200s is a local file, so sha256 must not be set", file.Source)
		case file.URL != "":
			addFile = b.addRemoteFile
		}
		if file.Unpack {
			file.Path = cmp.Or(file.Path, ".")
		}
		if err := addFile(file); err != nil {
			return err
		}
	}
	return nil
}

func (b *groupBuilder) addRemoteFile(file File) error {
	address, err := url.Parse(file.URL)
	if err != nil {
		return err
	}
	b.spec.Container.Files = append(b.spec.Container.Files, model.InputFile{
		Path: cmp.Or(file.Path, path.Base(address.Path)), URL: file.URL, SHA256: strings.ToLower(file.SHA256),
		Executable: file.Executable, Unpack: file.Unpack,
	})
	return nil
}

// getDefaultTaskPath preserves a local relative path, so that arguments that reference it stay valid. Other paths use their
// base name.
func getDefaultTaskPath(source string) string {
	if filepath.IsLocal(source) {
		return filepath.Clean(source)
	}
	return filepath.Base(source)
}

// addLocalFile adds a file, or the contents of a directory recursively.
func (b *groupBuilder) addLocalFile(file File) error {
	localPath, taskPath := b.resolveLocalPath(file.Source), path.Clean(cmp.Or(file.Path, getDefaultTaskPath(file.Source)))
	info, err := os.Stat(localPath)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if target, err := os.Readlink(localPath); err == nil {
			return fmt.Errorf("%s is a symbolic link to %s, which does not exist", localPath, target)
		}
		return fmt.Errorf("%s does not exist", localPath)
	case err != nil:
		return err
	case info.IsDir() && !file.Unpack:
		return b.addDirectory(file, taskPath)
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file", localPath)
	case info.Size() > model.MaxUploadBytes:
		return fmt.Errorf("%s is larger than the limit of %d MiB; fetch it by URL, or set cwd to a shared directory", localPath, model.MaxUploadBytes>>20)
	case len(b.spec.Container.Files) == model.MaxInputFiles:
		return fmt.Errorf("the file count is more than the limit of %d; put them in an archive", model.MaxInputFiles)
	}
	groupIndex := len(b.preparedJob.Spec.Groups)
	for _, upload := range b.preparedJob.uploads {
		if upload.groupIndex != groupIndex || upload.localPath != localPath {
			continue
		}
		if added := &b.spec.Container.Files[upload.fileIndex]; added.Path == taskPath && added.Unpack == file.Unpack {
			added.Executable = added.Executable || file.Executable
			return nil // duplicate, such as a file that is listed both directly and through its directory
		}
	}
	b.preparedJob.uploads = append(b.preparedJob.uploads, pendingUpload{localPath: localPath, groupIndex: groupIndex, fileIndex: len(b.spec.Container.Files)})
	b.spec.Container.Files = append(b.spec.Container.Files, model.InputFile{
		Path: taskPath, SHA256: placeholderDigest, Executable: file.Executable || info.Mode()&0o111 != 0, Unpack: file.Unpack,
	})
	return nil
}

func (b *groupBuilder) addDirectory(directory File, taskPath string) error {
	entries, err := os.ReadDir(b.resolveLocalPath(directory.Source))
	if err != nil {
		return err
	}
	if len(entries) == 0 {
		b.emptyDirectories = append(b.emptyDirectories, taskPath)
	}
	for _, entry := range entries {
		child := File{Source: filepath.Join(directory.Source, entry.Name()), Path: path.Join(taskPath, entry.Name()), Executable: directory.Executable}
		if err := b.addLocalFile(child); err != nil {
			return err
		}
	}
	return nil
}

// addProgram adds the command to the uploads if it is a relative path and Cwd is not set.
func (b *groupBuilder) addProgram() error {
	tokens := b.Command.Argv
	if b.Command.Script != "" {
		tokens = strings.Fields(b.Command.Script)
	}
	if len(tokens) == 0 || tokens[0] == "" {
		return errors.New(`is missing; write it as ["program", "argument"], or as a string for /bin/sh`)
	}
	program := tokens[0]
	if b.Cwd != "" || filepath.IsAbs(program) || !strings.Contains(program, "/") {
		return nil
	}
	files := b.spec.Container.Files
	if i := slices.IndexFunc(files, func(f model.InputFile) bool { return path.Clean(f.Path) == path.Clean(program) }); i >= 0 {
		files[i].Executable = true
		return nil
	}
	info, err := os.Stat(b.resolveLocalPath(program))
	switch {
	case b.Command.Script != "" && (err != nil || info.IsDir() || !filepath.IsLocal(program)):
		return nil // the first token of a script is not necessarily a file
	case err != nil && slices.ContainsFunc(files, func(f model.InputFile) bool { return f.Unpack }):
		return nil // an archive may contain the program
	case err == nil && info.IsDir():
		return fmt.Errorf("%s is a directory", program)
	case !filepath.IsLocal(program):
		b.spec.Container.Argv[0] = "./" + getDefaultTaskPath(program)
	}
	return b.addLocalFile(File{Source: program, Executable: true})
}

// addEmptyDirectories adds one archive with all of the group's empty directories, since a spec lists only files.
func (b *groupBuilder) addEmptyDirectories() error {
	if len(b.emptyDirectories) == 0 {
		return nil
	}
	for _, directory := range b.emptyDirectories {
		if !isValidTaskPath(directory) {
			return fmt.Errorf("the path %.200q must be UTF-8, relative and inside the task's directory", directory)
		}
	}
	slices.Sort(b.emptyDirectories)
	b.preparedJob.uploads = append(b.preparedJob.uploads,
		pendingUpload{groupIndex: len(b.preparedJob.Spec.Groups), fileIndex: len(b.spec.Container.Files), emptyDirectories: slices.Compact(b.emptyDirectories)})
	b.spec.Container.Files = append(b.spec.Container.Files, model.InputFile{Path: ".", SHA256: placeholderDigest, Unpack: true})
	return nil
}

func isValidTaskPath(name string) bool {
	return utf8.ValidString(name) && filepath.IsLocal(name) && len(name) <= model.MaxPathBytes
}

// writeDirectoryArchive writes a temporary tar file of directories. Equal lists give equal bytes, so agents cache it.
func writeDirectoryArchive(directories []string) (archivePath string, err error) {
	file, err := os.CreateTemp("", "corona-directories-*.tar")
	if err != nil {
		return "", err
	}
	writer := tar.NewWriter(file)
	for _, directory := range directories {
		if err == nil {
			err = writer.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: directory + "/", Mode: 0o755})
		}
	}
	if err := errors.Join(err, writer.Close(), file.Close()); err != nil {
		return "", errors.Join(err, os.Remove(file.Name()))
	}
	return file.Name(), nil
}
