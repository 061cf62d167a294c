package containers

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const cgroupRoot = "/sys/fs/cgroup"

// cgroupDirs returns where runc puts a cgroup with a relative name, in each hierarchy. With cgroup v1 it is below this
// process's own, so that any limit on that holds for the guests too.
func cgroupDirs(name string) ([]string, error) {
	text, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	var dirs []string
	for _, line := range lines {
		_, rest, _ := strings.Cut(line, ":")
		controllers, own, _ := strings.Cut(rest, ":")
		switch {
		case controllers != "":
			dirs = append(dirs, filepath.Join(cgroupRoot, strings.TrimPrefix(controllers, "name="), own, name))
		case len(lines) > 1:
			dirs = append(dirs, filepath.Join(cgroupRoot, "unified", own, name))
		default:
			// With only cgroup v2, a group that has processes can have no children, so runc makes a sibling.
			dirs = append(dirs, filepath.Join(cgroupRoot, filepath.Dir(own), name))
		}
	}
	return dirs, nil
}

// delegateCgroup lets a guest's root make cgroups below dir. The files that hold the guest's limits stay the host's.
func delegateCgroup(dir string) error {
	for _, name := range []string{".", "tasks", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads"} {
		err := os.Chown(filepath.Join(dir, name), firstHostID, firstHostID)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// removeCgroup removes a cgroup with its children. It waits for processes that are still ending.
func removeCgroup(dir string) error {
	err := wait.PollUntilContextTimeout(context.Background(), 20*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		err := removeDirs(dir)
		if errors.Is(err, syscall.EBUSY) {
			return false, nil
		}
		return true, err
	})
	if err != nil {
		return fmt.Errorf("removing cgroup %s: %w", dir, err)
	}
	return nil
}

// removeDirs removes directories only, since a cgroup's files cannot be removed and go with it.
func removeDirs(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		if err := removeDirs(filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
	}
	return syscall.Rmdir(dir)
}
