// Command lathe-controller is Lathe's Cluster API provider.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/cluster-api-lathe/lathe/controller"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal kills the process.
	context.AfterFunc(ctx, stop)
	os.Exit(controller.Main(ctx, os.Args[1:]))
}
