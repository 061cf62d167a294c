package capi

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/cluster-api-lathe/lathe/deploy"
	"github.com/cluster-api-lathe/lathe/internal/sandbox"
	"github.com/cluster-api-lathe/lathe/internal/sim/capi"
	"github.com/cluster-api-lathe/lathe/internal/sim/loopback"
)

const root = "../.."

var (
	// box has the simulators and the management cluster, and bin the programs.
	box *sandbox.Sandbox
	bin string
	// buildFlags puts the programs under the race detector if the tests are.
	buildFlags []string
)

func TestMain(m *testing.M) {
	if err := setUpAndRun(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func setUpAndRun(m *testing.M) (err error) {
	if bin, err = os.MkdirTemp("", "lathe-capi-test-"); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(bin) }()
	for _, args := range [][]string{append(slices.Clone(buildFlags), root+"/cmd/lathe-controller"), {root + "/cmd/lathe-server", root + "/cmd/lathe"}} {
		if output, err := exec.Command("go", append([]string{"build", "-o", bin}, args...)...).CombinedOutput(); err != nil {
			return fmt.Errorf("building the programs: %w\n%s", err, output)
		}
	}
	box, err = sandbox.Start(context.Background(), sandbox.Options{Kubernetes: true, WithoutLathe: true, BootTime: 100 * time.Millisecond, Logger: slog.Default()})
	if err != nil {
		return err
	}
	defer box.Stop()
	stop, err := serveWebhooks(box.Management)
	if err != nil {
		return err
	}
	defer stop()
	m.Run()
	return nil
}

// serveWebhooks runs a controller that reconciles nothing, so that tests can stop their own.
func serveWebhooks(management *capi.Management) (stop func(), _ error) {
	hooks, err := management.InstallWebhooks(context.Background(), deploy.Files, "base/webhooks.yaml", "")
	health, portErr := loopback.FreeAddress()
	if err = errors.Join(err, portErr); err != nil {
		return nil, err
	}
	command := exec.Command(filepath.Join(bin, "lathe-controller"), "--kubeconfig", management.KubeconfigFile, "--namespace", "kube-public",
		"--webhook-listen", hooks.Address, "--webhook-cert-dir", hooks.CertDir, "--health-listen", health, "--log-level", "error")
	command.Stderr = os.Stderr
	if err := command.Start(); err != nil {
		return nil, err
	}
	return func() {
		_ = command.Process.Kill()
		_ = command.Wait() // It reports the kill.
	}, capi.AwaitReady(context.Background(), health)
}
