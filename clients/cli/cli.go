// Package cli is the entry point of the lathe program.
package cli

import (
	"context"
	"io"

	"github.com/cluster-api-lathe/lathe/clients/cli/internal/commands"
)

// Run runs lathe with the arguments that follow the program's name, and returns its exit code.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	return commands.Run(ctx, args, stdin, stdout, stderr)
}
