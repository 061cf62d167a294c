package containers

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// recordsDir has a directory for each sandbox. Like the cgroups, it does not outlast a reboot of the host.
const recordsDir = "/run/lathe-sandbox"

// record names what one sandbox has on the host. Its directory is locked for as long as the sandbox lives.
type record struct {
	dir  string
	lock *os.File
}

func ownRecord() record { return record{dir: os.Getenv(recordVariable)} }

// cgroup is the name of the parent of the sandbox's guests, in each hierarchy.
func (r record) cgroup() string      { return "lathe-sandbox-" + filepath.Base(r.dir) }
func (r record) cgroupsFile() string { return filepath.Join(r.dir, "cgroups") }
func (r record) sharedDir() string   { return filepath.Join(r.dir, "files") }

// privateDir is empty on the host. The sandbox mounts a tmpfs on it.
func (r record) privateDir() string { return filepath.Join(r.dir, "private") }

// newRecord removes what killed sandboxes have left, and records a new one.
func newRecord() (record, error) {
	if err := RemoveAbandoned(); err != nil {
		return record{}, fmt.Errorf("removing what an earlier sandbox left: %w", err)
	}
	all, err := lockRecords()
	if err != nil {
		return record{}, err
	}
	defer func() { _ = all.Close() }()

	r := record{dir: filepath.Join(recordsDir, strings.ToLower(rand.Text()[:8]))}
	for _, dir := range []string{recordsDir, r.dir, r.privateDir()} {
		if err := makeSearchableDir(dir); err != nil {
			return record{}, err
		}
	}
	if err := os.Mkdir(r.sharedDir(), 0o700); err != nil {
		return record{}, err
	}
	cgroups, err := cgroupDirs(r.cgroup())
	if err != nil {
		return record{}, err
	}
	if err := os.WriteFile(r.cgroupsFile(), []byte(strings.Join(cgroups, "\n")), 0o600); err != nil {
		return record{}, err
	}
	r.lock, err = lockDir(r.dir, 0)
	return r, err
}

// close removes the record, and all that it names.
func (r record) close() error {
	all, err := lockRecords()
	if err != nil {
		return err
	}
	defer func() { _ = all.Close() }()
	err = errors.Join(r.remove(), r.lock.Close())
	_ = os.Remove(recordsDir) // It stays while another sandbox runs.
	return err
}

func (r record) cgroups() ([]string, error) {
	text, err := os.ReadFile(r.cgroupsFile())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' }), err
}

func (r record) remove() error {
	cgroups, err := r.cgroups()
	if err != nil {
		return err
	}
	for _, cgroup := range cgroups {
		if err := removeCgroup(cgroup); err != nil {
			return err
		}
	}
	return os.RemoveAll(r.dir)
}

// RemoveAbandoned removes what killed sandboxes have left on the host.
func RemoveAbandoned() error {
	all, err := lockRecords()
	if err != nil {
		return err
	}
	defer func() { _ = all.Close() }()
	entries, err := os.ReadDir(recordsDir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, entry := range entries {
		other := record{dir: filepath.Join(recordsDir, entry.Name())}
		lock, err := lockDir(other.dir, syscall.LOCK_NB)
		if errors.Is(err, syscall.EWOULDBLOCK) {
			continue
		}
		if err != nil {
			return err
		}
		if err := errors.Join(other.remove(), lock.Close()); err != nil {
			return err
		}
	}
	return nil
}

// lockRecords keeps other sandboxes from adding or removing a record. recordsDir itself comes and goes.
func lockRecords() (*os.File, error) { return lockDir(filepath.Dir(recordsDir), 0) }

// lockDir returns a file that holds the lock until it is closed.
func lockDir(dir string, flags int) (*os.File, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|flags); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// makeSearchableDir makes a directory that a guest's root can pass through, whatever the umask.
func makeSearchableDir(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return os.Chmod(dir, 0o711) //nolint:gosec // Others can neither list it nor write to it.
}
