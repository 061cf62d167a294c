package testbed

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/cluster-api-lathe/lathe/clients/cli"
)

// demoFiles are what the demo's commands name.
var demoFiles = map[string]string{
	"vsphere.yaml": "vsphere:\n  template: ubuntu-2404\n  cpus: 4\n  memoryMiB: 8192\n",
	"oci.yaml":     "oci:\n  image: ubuntu-2404\n  shape: VM.Standard.E5.Flex\n  vnic: {subnet: nodes}\n",
	"user-data":    "#cloud-config\nruncmd: [[echo, hello]]\n",
}

var demoSteps = []struct{ about, command string }{
	{"The worker's sites, all simulated", "site list"},
	{"Create two machines with their bootstrap data", "machine create node-1 node-2 --site vsphere -f vsphere.yaml --bootstrap user-data --wait"},
	{"Without data, a machine is built and held", "machine create node-3 --site vsphere -f vsphere.yaml --wait"},
	{"It starts when its data comes", "machine bootstrap node-3 --site vsphere --bootstrap user-data --wait"},
	{"All three run", "machine list --site vsphere"},
	{"The same on Oracle Cloud", "machine create node-4 node-5 --site oci -f oci.yaml --bootstrap user-data --wait"},
	{"Delete them", "machine delete node-1 node-2 node-3 --site vsphere"},
	{"And those on Oracle Cloud", "machine delete node-4 node-5 --site oci"},
}

// demo runs the lathe program's own commands.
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
		if code := cli.Run(ctx, args, os.Stdin, os.Stdout, os.Stderr); code != 0 {
			return fmt.Errorf("the command ended with exit code %d", code)
		}
	}
	fmt.Println("\nTo try it yourself, run bin/lathe-sandbox, and bin/lathe or grpcurl beside it.")
	return nil
}
