package commands

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/cluster-api-lathe/lathe/clients/cli/internal/convert"
)

const maxManifestSize = 16 << 20

func (a *app) convertCommand() *cobra.Command {
	var (
		file      string
		allowLoss bool
		options   convert.Options
	)
	command := &cobra.Command{
		Use:     "convert [-f FILE]",
		Short:   "Turn manifests of the KubeVirt, OCI or vSphere provider into Lathe's",
		Example: "  lathe convert -f cluster-template.yaml >lathe-template.yaml",
		Args:    cobra.NoArgs,
		RunE: a.runLocally(func(context.Context, []string) error {
			data, err := a.read(file, maxManifestSize)
			if err != nil {
				return err
			}
			result, err := convert.Convert(data, options)
			if err != nil {
				return invalid("%s: %v", displayName(file), err)
			}
			for _, note := range result.Notes {
				_, _ = fmt.Fprintln(a.stderr, "note:", sanitize(note.String()))
			}
			for _, loss := range result.Losses {
				_, _ = fmt.Fprintln(a.stderr, "lost:", sanitize(loss.String()))
			}
			// After a loss standard output stays empty, so that a pipe into kubectl applies nothing.
			if len(result.Losses) > 0 && !allowLoss {
				return invalid("%s has what Lathe has no equivalent of; --allow-loss prints the rest", displayName(file))
			}
			_, err = io.WriteString(a.stdout, result.Text)
			return err
		}),
	}
	flags := command.Flags()
	flags.StringVarP(&file, "file", "f", "-", "a YAML or JSON `file`; - reads standard input")
	flags.BoolVar(&allowLoss, "allow-loss", false, "print the result even if something has no equivalent")
	flags.BoolVar(&options.Live, "live", false,
		"print only machine templates, each able to join the old provider's running cluster")
	flags.StringVar(&options.Site, "site", "", "use the workers' site of this `name` in place of the input's credentials")
	return command
}
