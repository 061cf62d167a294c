package loopback

import (
	"context"
	"io"
	"net"
	"sync"
)

// Relay passes TCP connections on to another loopback address, and can cut them as a network would.
type Relay struct {
	// Address is where the relay listens.
	Address string

	listener net.Listener
	running  sync.WaitGroup

	mu sync.Mutex
	// uncut ends at the next Cut, and with it the connections that were accepted under it.
	uncut context.Context
	cut   context.CancelFunc
}

// NewRelay starts a relay to target on a free port.
func NewRelay(target string) (*Relay, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r := &Relay{Address: listener.Addr().String(), listener: listener}
	r.uncut, r.cut = context.WithCancel(context.Background())
	r.running.Go(func() { r.accept(target) })
	return r, nil
}

func (r *Relay) accept(target string) {
	// This ends a connection that was accepted during Close too.
	defer r.Cut()
	for {
		client, err := r.listener.Accept()
		if err != nil {
			return
		}
		r.mu.Lock()
		uncut := r.uncut
		r.mu.Unlock()
		r.running.Go(func() { pass(uncut, client, target) })
	}
}

// pass copies bytes both ways until either side closes, or ctx ends.
func pass(ctx context.Context, client net.Conn, target string) {
	server, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		_ = client.Close()
		return
	}
	ctx, end := context.WithCancel(ctx)
	defer end()
	var copies sync.WaitGroup
	for from, to := range map[net.Conn]net.Conn{client: server, server: client} {
		copies.Go(func() {
			defer end()
			_, _ = io.Copy(to, from) // An error ends the connection, as its close does.
		})
	}
	<-ctx.Done()
	_ = client.Close()
	_ = server.Close()
	copies.Wait()
}

// Cut ends every open connection. New ones work.
func (r *Relay) Cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cut()
	r.uncut, r.cut = context.WithCancel(context.Background())
}

// Close stops listening, and ends every connection.
func (r *Relay) Close() {
	_ = r.listener.Close()
	r.running.Wait()
}
