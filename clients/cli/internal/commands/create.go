package commands

import (
	"context"
	"slices"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/validation"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

const maxCPUs = 4096

// imageFlags are the flags that describe a machine in place of a file.
var imageFlags = []string{"image", "cpus", "memory", "disk", "container-disk", "size", "network", "ssh-key", "dry-run"}

// createCommand is one run of the create command.
type createCommand struct {
	*app
	command *cobra.Command
	in      inputFlags
	wait    waitFlags
	spec    specFlags
	sshKeys []string
	dryRun  bool
}

func (a *app) createCommand() *cobra.Command {
	c := &createCommand{app: a}
	command := a.namedCommand("create", "Create machines, from an image or from a file with a spec", &c.in)
	c.command = command
	command.Long = "Create machines. With --image they are started, and 'lathe site inventory' lists the names that the flags take.\n" +
		"With --file and no bootstrap data, they are built and held. Repeating the command gives the same machines."
	command.Example = `  lathe machine create web-1 --site lab --image ubuntu-2404 --cpus 4 --memory 8Gi --wait
  lathe machine create web-1 --site lab --image ubuntu-2404 --disk 100Gi --network nodes --ssh-key ~/.ssh/id_ed25519.pub --wait
  lathe machine create web-1 --site lab --image ubuntu-2404 --dry-run >spec.yaml
  lathe machine create node-1 node-2 -f spec.yaml --bootstrap user-data --wait`
	command.ValidArgsFunction = cobra.NoFileCompletions
	addBootstrapFlags(command, &c.in)
	c.wait.addFlags(command, false, "the machine runs or is held")

	flags := command.Flags()
	flags.StringVar(&c.spec.image, "image", "", "the `name` of the image or template; on KubeVirt, also a container image")
	flags.Int32Var(&c.spec.cpus, "cpus", 0, "the `number` of CPUs that the guest sees (default: the template's, else 2)")
	flags.Var(&c.spec.memory, "memory", "the memory, such as 8Gi (default: the template's or the shape's, else 4Gi)")
	flags.Var(&c.spec.disk, "disk", "the root disk's size, such as 100Gi (default: the image's, else 20Gi)")
	flags.BoolVar(&c.spec.containerDisk, "container-disk", false,
		"on KubeVirt without CDI or storage: run a container image as it is, so that the machine cannot be stopped")
	flags.StringVar(&c.spec.size, "size", "", "the `name` of an OCI shape or a KubeVirt instance type (default: one that fits)")
	flags.StringVar(&c.spec.network, "network", "",
		"the network's `name` (default: the template's, the pod network, or the only subnet or only private one)")
	flags.StringArrayVar(&c.sshKeys, "ssh-key", nil, "a `file` with public keys for the image's default user; can be repeated")
	flags.BoolVar(&c.dryRun, "dry-run", false, "check the flags and print them as a spec for --file, and create nothing")
	for flag, kind := range map[string]lathev1.InventoryKind{"image": imageKind, "size": sizeKind, "network": networkKind} {
		_ = command.RegisterFlagCompletionFunc(flag, a.completeInventory(&c.in, kind))
	}
	command.RunE = a.runWithWorker(c.run)
	return command
}

func (c *createCommand) checkFlags() error {
	given := c.command.Flags().Changed
	if c.in.file != "" {
		if i := slices.IndexFunc(imageFlags, given); i >= 0 {
			return invalid("--%s cannot be used with --file, which has the whole spec", imageFlags[i])
		}
		return nil
	}
	switch {
	case c.spec.image == "":
		return invalid("--image or --file is required; 'lathe site inventory images' lists the images")
	case given("cpus") && (c.spec.cpus < 1 || c.spec.cpus > maxCPUs):
		return invalid("--cpus must be from 1 to %d", maxCPUs)
	case c.spec.containerDisk && given("disk"):
		return invalid("--disk cannot be used with --container-disk, which has the image's size")
	case len(c.sshKeys) > 0 && c.in.bootstrapFile != "":
		return invalid("--ssh-key cannot be used with --bootstrap, which is sent byte for byte; put the key in that file")
	}
	return nil
}

func (c *createCommand) run(ctx context.Context, names []string) error {
	if err := c.checkFlags(); err != nil {
		return err
	}
	keys, err := c.readSSHKeys(c.sshKeys)
	if err != nil {
		return err
	}
	requests, err := c.requests(ctx, &c.in, names)
	if err != nil {
		return err
	}
	if c.in.file == "" {
		if err := c.fillFromFlags(ctx, requests, keys); err != nil {
			return err
		}
	}
	if c.dryRun {
		return c.printRequest(ctx, requests)
	}
	if len(keys) > 0 {
		c.noteUnchangedKeys(ctx, requests)
	}
	return c.callForEach(ctx, requests, c.wait, c.create)
}

func (c *createCommand) create(ctx context.Context, r request) (machineResponse, error) {
	if r.nodeJoined {
		return nil, invalid("nodeJoined belongs to bootstrap, not to create")
	}
	if r.providerID != "" || r.validateOnly {
		return nil, invalid("providerId and validateOnly belong to adopt, not to create")
	}
	response, err := callWithRetry(ctx, c.client.Machines.Create, r.CreateMachineRequest)
	if err != nil && c.in.file == "" {
		return nil, c.withFlagNames(ctx, r, err)
	}
	return response, err
}

// fillFromFlags gives each request the spec that the flags describe, and bootstrap data so that the machine starts.
func (c *createCommand) fillFromFlags(ctx context.Context, requests []request, keys []string) error {
	spec, err := c.buildSpec(ctx, selectorOf(requests[0].GetRef()), c.spec)
	if err != nil {
		return err
	}
	config, err := cloudConfig(keys)
	if err != nil {
		return err
	}
	for _, r := range requests {
		r.Spec = spec
		if r.GetBootstrap() == nil {
			r.Bootstrap = &lathev1.BootstrapData{Content: &lathev1.BootstrapData_Text{Text: config}}
		}
	}
	return nil
}

// cloudConfig returns user data that lets the keys log in as the image's default user, and does nothing else.
func cloudConfig(keys []string) (string, error) {
	config, err := yaml.Marshal(struct {
		Keys []string `yaml:"ssh_authorized_keys,omitempty"`
	}{Keys: keys})
	return "#cloud-config\n" + string(config), err
}

// noteUnchangedKeys says which machines --ssh-key comes too late for. The keys are no part of the spec, so Create would
// succeed without a word.
func (c *createCommand) noteUnchangedKeys(ctx context.Context, requests []request) {
	_, existing, _ := inParallel(requests, func(r request) (*lathev1.Machine, error) { return c.lookUp(ctx, r) })
	for _, m := range existing {
		if m.GetBootstrap().GetState() != lathev1.BootstrapState_BOOTSTRAP_STATE_WAITING {
			c.notef("%s exists already, and keeps the SSH keys that it was created with", m.GetRef().GetName())
		}
	}
}

// printRequest implements --dry-run. It has the worker check the spec, and prints a file that --file takes.
func (c *createCommand) printRequest(ctx context.Context, requests []request) error {
	// Validate is not told the machines' names.
	for _, r := range requests {
		if name := r.GetRef().GetName(); len(validation.IsDNS1123Label(name)) > 0 {
			return invalid("NAME: %q must be a DNS label: at most 63 lower-case letters, digits and inner hyphens", name)
		}
	}
	printed := proto.CloneOf(requests[0].CreateMachineRequest)
	findings, err := c.check(ctx, printed, len(requests))
	if err != nil {
		return err
	}
	if err := findingsError(findings); err != nil {
		return err
	}
	for _, warning := range findings {
		c.notef("warning: %s", describeProblem(warning.GetField(), warning.GetMessage()))
	}
	if len(requests) > 1 {
		printed.Ref.Name = ""
	}
	if c.in.bootstrapFile != "" {
		printed.Bootstrap = nil
		c.notef("the data of --bootstrap is left out, since it may hold secrets; give that flag again with --file")
	}
	if c.output == "table" {
		c.output = "yaml"
	}
	return c.printMessage(printed)
}
