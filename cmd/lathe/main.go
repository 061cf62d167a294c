// Command lathe calls Lathe's workers from a shell.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/cluster-api-lathe/lathe/clients/cli"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal kills the process.
	context.AfterFunc(ctx, stop)
	os.Exit(cli.Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
