package commands

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// screenshotFlags holds --screenshot and --overwrite.
type screenshotFlags struct {
	path      string
	overwrite bool
}

// check refuses a path that save would refuse, before the platform is asked for anything.
func (s screenshotFlags) check() error {
	switch {
	case s.path == "" && s.overwrite:
		return invalid("--overwrite needs --screenshot")
	case s.path == "":
		return nil
	case s.path == "-":
		return invalid("--screenshot needs a file; -o json prints the image in base64")
	}
	info, err := os.Lstat(s.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return invalid("--screenshot: %v", err)
	case !info.Mode().IsRegular():
		return invalid("--screenshot: %s exists and is not a regular file", s.path)
	case !s.overwrite:
		return invalid("--screenshot: %s exists; add --overwrite to replace it", s.path)
	}
	return nil
}

// save writes a machine's screenshot to a file that only the user can read, and returns its absolute path.
func (s screenshotFlags) save(machine string, image []byte) (string, error) {
	if s.path == "" {
		return saveUnderNewName(machine+"-"+time.Now().Format("20060102-150405"), image)
	}
	// The old file is removed, because writing into it would keep its permissions.
	if s.overwrite {
		if err := os.Remove(s.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", invalid("--screenshot: %v", err)
		}
	}
	if err := writeNewFile(s.path, image); err != nil {
		return "", invalid("--screenshot: %v", err)
	}
	return filepath.Abs(s.path)
}

// saveUnderNewName writes stem.png, or stem-2.png and so on if that exists.
func saveUnderNewName(stem string, image []byte) (string, error) {
	path := stem + ".png"
	for number := 2; ; number++ {
		err := writeNewFile(path, image)
		if err == nil {
			return filepath.Abs(path)
		}
		if !errors.Is(err, fs.ErrExist) {
			return "", fmt.Errorf("%w; --screenshot chooses another file", err)
		}
		path = fmt.Sprintf("%s-%d.png", stem, number)
	}
}

// writeNewFile fails if the path exists, even as a symbolic link. It leaves no part of a file behind.
func writeNewFile(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, writeErr := file.Write(data)
	if err := errors.Join(writeErr, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
