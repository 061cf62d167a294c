// Command lathe-server is Lathe's worker.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/cluster-api-lathe/lathe/server"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal kills the process.
	context.AfterFunc(ctx, stop)
	os.Exit(server.Main(ctx, os.Args[1:]))
}
