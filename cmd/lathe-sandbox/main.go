// Command lathe-sandbox runs a real worker against simulated platforms.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/cluster-api-lathe/lathe/sandbox"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal kills the process.
	context.AfterFunc(ctx, stop)
	os.Exit(sandbox.Main(ctx, os.Args[1:]))
}
