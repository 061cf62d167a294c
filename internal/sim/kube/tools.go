package kube

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// Make returns the checkout's .tools directory, once a target of the Makefile has filled it.
func Make(target string) (string, error) {
	root, err := checkout()
	if err != nil {
		return "", err
	}
	// Several test programs may ask at once.
	lock, err := os.Open(filepath.Join(root, "Makefile"))
	if err != nil {
		return "", err
	}
	defer func() { _ = lock.Close() }()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	command := exec.Command("make", "--silent", target) //nolint:gosec // The target is a constant of the caller's.
	command.Dir, command.Stdout, command.Stderr = root, os.Stderr, os.Stderr
	if err := command.Run(); err != nil {
		return "", fmt.Errorf("make %s: %w", target, err)
	}
	return Tools()
}

// Tools returns the checkout's .tools directory as it is.
func Tools() (string, error) {
	root, err := checkout()
	return filepath.Join(root, ".tools"), err
}

// checkout returns the repository's root. It looks upwards from the working directory, then from the program.
func checkout() (string, error) {
	here, _ := os.Getwd()
	program, _ := os.Executable()
	for _, dir := range []string{here, program} {
		for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			if _, err := os.Stat(filepath.Join(dir, "internal/sim/kube")); err == nil {
				return dir, nil
			}
		}
	}
	return "", errors.New("a Kubernetes cluster needs tools that Lathe's Makefile installs: run this from within a checkout")
}

func findProgram(tools, name string) (string, error) {
	candidates := []string{name, filepath.Join(tools, "kubernetes", name)}
	if assets := os.Getenv("KUBEBUILDER_ASSETS"); assets != "" {
		candidates = append([]string{filepath.Join(assets, name)}, candidates...)
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is in none of KUBEBUILDER_ASSETS, PATH and %s/kubernetes", name, tools)
}
