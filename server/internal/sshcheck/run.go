package sshcheck

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
)

const (
	attemptTimeout = 5 * time.Second
	maxTargets     = 8
	maxOutput      = 256
)

// errUnfinished is the one failure in which the login worked.
var errUnfinished = errors.New("the guest has not written " + sentinel)

// Run checks the first maxTargets addresses concurrently, and returns nil if the guest has finished bootstrapping. Its
// connections are closed when it returns. Its errors never include output from the guest.
func Run(ctx context.Context, targets []netip.AddrPort, key ssh.Signer) error {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	targets = targets[:min(len(targets), maxTargets)]
	results := make([]chan error, len(targets))
	for i, target := range targets {
		results[i] = make(chan error, 1)
		go func() {
			err := read(ctx, target, key)
			if err == nil || errors.Is(err, errUnfinished) {
				cancel() // The other addresses lead to the same guest.
			}
			results[i] <- err
		}()
	}
	var best error
	for i, result := range results {
		err := <-result
		moreTelling := best != nil && errors.Is(err, errUnfinished)
		if i == 0 || err == nil || moreTelling {
			best = err
		}
	}
	return best
}

func read(ctx context.Context, target netip.AddrPort, key ssh.Signer) error {
	conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", target.String())
	if err != nil {
		return fmt.Errorf("no connection: %w", err)
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	output, err := runCommand(conn, key)
	_, exited := errors.AsType[*ssh.ExitError](err)
	switch {
	case err == nil && bytes.Equal(bytes.TrimSpace(output), []byte("success")):
		return nil
	case err == nil, exited:
		return errUnfinished
	case ctx.Err() != nil:
		return fmt.Errorf("%s did not answer in time", target)
	case strings.Contains(err.Error(), "unable to authenticate"):
		return fmt.Errorf("%s refused the key of user %s", target, user)
	default:
		return fmt.Errorf("%s broke off, or does not speak SSH", target)
	}
}

func runCommand(conn net.Conn, key ssh.Signer) ([]byte, error) {
	secured, channels, requests, err := ssh.NewClientConn(conn, conn.RemoteAddr().String(), &ssh.ClientConfig{
		User: user, Auth: []ssh.AuthMethod{ssh.PublicKeys(key)},
		HostKeyCallback: ssh.InsecureIgnoreHostKey(), //nolint:gosec // A new guest's key cannot be known, and it is sent no secret.
	})
	if err != nil {
		return nil, err
	}
	session, err := ssh.NewClient(secured, channels, requests).NewSession()
	if err != nil {
		return nil, err
	}
	stdout, err := session.StdoutPipe()
	if err == nil {
		err = session.Start("cat " + sentinel)
	}
	if err != nil {
		return nil, err
	}
	output, err := io.ReadAll(io.LimitReader(stdout, maxOutput))
	if err != nil || len(output) == maxOutput {
		return nil, err
	}
	return output, session.Wait()
}
