package kube

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Backup saves a snapshot of the running etcd in a file. It needs etcdctl.
func (c *ControlPlane) Backup(file string) error {
	return c.runEtcdTool("etcdctl", "--endpoints", c.environment.ControlPlane.Etcd.URL.String(), "snapshot", "save", file)
}

// Restore stops the API server and etcd, and returns once they serve a backup at the same addresses.
//
// It does not bump the revision, which etcd 3.4's tools cannot do. Resource versions therefore go back, and the caller
// must restart every client that has a cache.
func (c *ControlPlane) Restore(file string) error {
	etcd, server := c.environment.ControlPlane.Etcd, c.environment.ControlPlane.APIServer
	if err := server.Stop(); err != nil {
		return err
	}
	if err := etcd.Stop(); err != nil {
		return err
	}
	// Close removes the directory with the keys, and so this one.
	etcd.DataDir = filepath.Join(server.CertDir, "restored-etcd")
	if err := os.RemoveAll(etcd.DataDir); err != nil {
		return err
	}
	// etcd 3.5 moved the command to etcdutl.
	tool := "etcdutl"
	if _, err := c.Program(tool); err != nil {
		tool = "etcdctl"
	}
	if err := c.runEtcdTool(tool, "snapshot", "restore", file, "--data-dir", etcd.DataDir); err != nil {
		return err
	}
	if err := etcd.Start(); err != nil {
		return err
	}
	return server.Start()
}

func (c *ControlPlane) runEtcdTool(name string, args ...string) error {
	program, err := c.Program(name)
	if err != nil {
		return err
	}
	command := exec.Command(program, args...) //nolint:gosec // A tool that the Makefile installs.
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", command, err, output)
	}
	return nil
}
