package commands

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func (a *app) adoptMachineCommand() *cobra.Command {
	var (
		in         inputFlags
		providerID string
		dryRun     bool
	)
	command := &cobra.Command{
		Use:   "adopt NAME --provider-id ID",
		Short: "Take over a running machine that someone else made",
		Long: "Take over a running machine that someone else made. It gets Lathe's marks, and nothing else changes. From then on\n" +
			"'lathe machine delete' removes it with its own disks. A spec is only recorded: it gives the machine's role and how it\n" +
			"is shut down and deleted. For the machines of a Cluster API cluster, use 'lathe adopt'.",
		Example: `  lathe machine adopt web-1 --site lab --provider-id vsphere://4217c5ab-29e1-4c1f-9d3a-6f0b1d2e8a47 --dry-run
  lathe machine adopt web-1 --site edge --provider-id kubevirt://web-1 -f spec.yaml`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	a.addRefFlags(command, &in)
	addFileFlags(command, &in)
	command.Flags().StringVar(&providerID, "provider-id", "", "the machine's `id`: vsphere://BIOS_UUID, kubevirt://NAME or oci://OCID")
	command.Flags().BoolVar(&dryRun, "dry-run", false, "make every check, list what would be the machine's own, and change nothing")
	command.RunE = a.runWithWorker(func(ctx context.Context, names []string) error {
		requests, err := a.requests(ctx, &in, names)
		if err != nil {
			return err
		}
		r := requests[0]
		if providerID != "" {
			a.nameField("provider_id", "--provider-id")
		}
		r.providerID = cmp.Or(providerID, r.providerID)
		r.validateOnly = dryRun || r.validateOnly
		return a.adoptMachine(ctx, r)
	})
	return command
}

func (a *app) adoptMachine(ctx context.Context, r request) error {
	switch {
	case r.providerID == "":
		return invalid("--provider-id is required; a Node has it as spec.providerID")
	case r.GetBootstrap() != nil || r.nodeJoined || r.GetNotAfter() != nil:
		return invalid("bootstrap, nodeJoined and notAfter do not belong to adopt, which gives a machine no data")
	}
	response, err := callWithRetry(ctx, a.client.Machines.Adopt, &lathev1.AdoptMachineRequest{
		Ref:          r.GetRef(),
		InlineSite:   r.GetInlineSite(),
		Handle:       r.GetHandle(),
		ProviderId:   r.providerID,
		Spec:         r.GetSpec(),
		Cluster:      r.GetCluster(),
		ValidateOnly: r.validateOnly,
	})
	if err != nil {
		return err
	}
	name := r.GetRef().GetName()
	own := cmp.Or(strings.Join(response.GetOwnResources(), ", "), "nothing else")
	if r.validateOnly {
		return show(a, [][]string{{"NAME", "STATE", "DELETED WITH IT"}, {name, "ADOPTABLE", own}}, response)
	}
	a.notef("%s: deleting it also removes %s", name, own)
	return show(a, machineRows(response.GetMachine()), response)
}
