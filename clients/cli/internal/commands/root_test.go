package commands

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	var visit func(*cobra.Command)
	visit = func(command *cobra.Command) {
		if !command.HasSubCommands() {
			assert.Contains(t, command.Example, command.CommandPath())
		}
		for line := range strings.Lines(command.Example) {
			_, example, isCommand := strings.Cut(line, " lathe "+strings.TrimPrefix(command.CommandPath(), "lathe "))
			if !isCommand || command.HasSubCommands() {
				continue
			}
			if end := strings.IndexAny(example, "#>|"); end >= 0 {
				example = example[:end]
			}
			require.NoError(t, command.ParseFlags(strings.Fields(example)), line)
			assert.NoError(t, command.ValidateArgs(command.Flags().Args()), line)
			assert.NoError(t, command.ValidateRequiredFlags(), line)
		}
		for _, child := range command.Commands() {
			visit(child)
		}
	}
	visit((&app{}).rootCommand())
}
