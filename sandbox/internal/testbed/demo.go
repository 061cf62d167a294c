package testbed

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/cluster-api-lathe/lathe/clients/cli"
)

// demoFiles are the files that the demo's commands read, by name.
var demoFiles = map[string]string{
	"vsphere.yaml": "vsphere:\n  template: ubuntu-2404\n  cpus: 4\n  memoryMiB: 8192\n",
	"oci.yaml":     "oci:\n  image: ubuntu-2404\n  shape: VM.Standard.E5.Flex\n  vnic: {subnet: nodes}\n",
	"user-data":    "#cloud-config\nruncmd: [[echo, hello]]\n",
}

var demoSteps = []struct{ about, command string }{
	{about: "The worker's sites, all simulated", command: "site list"},
	{
		about:   "Create two machines with their bootstrap data",
		command: "machine create node-1 node-2 --site vsphere -f vsphere.yaml --bootstrap user-data --wait",
	},
	{about: "Without data, a machine is built and held", command: "machine create node-3 --site vsphere -f vsphere.yaml --wait"},
	{about: "It starts when its data comes", command: "machine bootstrap node-3 --site vsphere --bootstrap user-data --wait"},
	{about: "All three run", command: "machine list --site vsphere"},
	{
		about:   "The same on Oracle Cloud",
		command: "machine create node-4 node-5 --site oci -f oci.yaml --bootstrap user-data --wait",
	},
	{about: "Delete them", command: "machine delete node-1 node-2 node-3 --site vsphere"},
	{about: "And those on Oracle Cloud", command: "machine delete node-4 node-5 --site oci"},
}

// demo takes a few machines from create to delete, by running the commands of the lathe program in this process.
func demo(ctx context.Context, s *Sandbox) error {
	dir, err := os.MkdirTemp("", "lathe-demo-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	for name, content := range demoFiles {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			return err
		}
	}
	for _, step := range demoSteps {
		fmt.Printf("\n# %s\n$ lathe %s\n", step.about, step.command)
		args := []string{"--server", s.Worker.Addr()}
		for word := range strings.FieldsSeq(step.command) {
			if demoFiles[word] != "" {
				word = filepath.Join(dir, word)
			}
			args = append(args, word)
		}
		code := cli.Run(ctx, args, os.Stdin, os.Stdout, os.Stderr)
		if code != 0 {
			return fmt.Errorf("the command ended with exit code %d", code)
		}
	}
	fmt.Println("\nTo try it yourself, run bin/lathe-sandbox, and bin/lathe or grpcurl beside it.")
	return nil
}
