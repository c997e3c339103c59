package disklog

import (
	"os"
	"syscall"
)

// syncData uses fdatasync, because syncing the file's timestamps would cost a journal commit.
func syncData(f *os.File) error {
	for {
		switch err := syscall.Fdatasync(int(f.Fd())); err {
		case nil:
			return nil
		case syscall.EINTR:
		default:
			return &os.PathError{Op: "sync", Path: f.Name(), Err: err}
		}
	}
}
