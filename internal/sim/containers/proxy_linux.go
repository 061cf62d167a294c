package containers

import (
	"context"
	"fmt"
	"io"
	"net"
	"time"
)

const dialTimeout = 10 * time.Second

// Publish listens on an address of the host, and passes each connection to a target in the sandbox, until ctx ends. It
// returns the address, since the port may be 0.
func Publish(ctx context.Context, hostAddress, target string) (string, error) {
	var listener net.Listener
	err := inNamespace(hostNetworkFD, "net", func() (err error) {
		listener, err = net.Listen("tcp", hostAddress)
		return err
	})
	if err != nil {
		return "", fmt.Errorf("on the host: %w", err)
	}
	go proxy(ctx, listener, func() string { return target })
	return listener.Addr().String(), nil
}

// proxy passes each connection to the address that choose returns for it, or closes it for "". It ends with ctx.
func proxy(ctx context.Context, listener net.Listener, choose func() string) {
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		go relay(ctx, client, choose())
	}
}

// relay copies both ways, until either side closes its connection.
func relay(ctx context.Context, client net.Conn, target string) {
	defer func() { _ = client.Close() }()
	if target == "" {
		return
	}
	dialer := net.Dialer{Timeout: dialTimeout}
	server, err := dialer.DialContext(ctx, "tcp", target)
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()
	ctx, end := context.WithCancel(ctx)
	defer end()
	copyAll := func(to, from net.Conn) {
		_, _ = io.Copy(to, from) // However it ends, the other side sees its connection close.
		end()
	}
	go copyAll(server, client)
	go copyAll(client, server)
	<-ctx.Done()
}
