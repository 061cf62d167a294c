package cli_test

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/cluster-api-lathe/lathe/internal/protofile"
	"github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
	"github.com/cluster-api-lathe/lathe/internal/sim/oci"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server"
)

// startWorker starts a worker with a config of the test's own, and returns the flag that selects it.
func startWorker(t *testing.T, config string) string {
	worker, err := server.Start(server.Options{Config: writeFile(t, config), Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { worker.Stop(context.WithoutCancel(t.Context())) })
	return " --server " + worker.Addr()
}

func decodeRequest(t *testing.T, text string) *lathev1.CreateMachineRequest {
	t.Helper()
	request := &lathev1.CreateMachineRequest{}
	_, err := protofile.Decode("output", []byte(text), request)
	require.NoError(t, err)
	return request
}

func TestTheExamplesOfTheHelpWork(t *testing.T) {
	t.Chdir(t.TempDir())
	s := startShell(t)
	help, _ := s.run(0, "--help", "")
	_, examples, _ := strings.Cut(help, "Examples:")
	examples, _, _ = strings.Cut(examples, "Available Commands:")
	var all string
	for _, example := range regexp.MustCompile(`(?m)^  lathe (.*)$`).FindAllStringSubmatch(examples, -1) {
		out, _ := s.run(0, strings.ReplaceAll(example[1], "--site lab", "--site vsphere"), "")
		all += out
	}
	assert.Regexp(t, `(?s)image +\S*ubuntu-2404.*web-1 +RUNNING.*the reboot .*saved a screenshot.*4 CPUs, 8Gi.*web-1 +GONE`, all)
}

func TestCreateFromFlags(t *testing.T) {
	s := newShell(t)
	for site, flags := range map[string]string{"vsphere": "--network DC0_DVPG0", "oci": "--network nodes"} {
		create := fmt.Sprintf("machine create a --site %s --image ubuntu-2404 --cpus 4 --memory 8Gi --disk 60GB %s", site, flags)
		file, _ := s.run(0, create+" --dry-run", "")
		s.run(3, "machine get a --site "+site, "")
		out, _ := s.run(0, create+" --wait", "")
		assert.Regexp(t, `a +RUNNING +RUNNING +SUCCEEDED`, out)
		s.run(0, create+" --wait", "")
		s.run(0, "machine create -f - --wait", file)
		_, message := s.run(4, create+" --cpus 8", "")
		assert.Contains(t, message, "SPEC_MISMATCH")
	}
	require.Len(t, s.VCenter.VMs("a"), 1)
	hardware := s.VCenter.VMs("a")[0].Config.Hardware
	assert.EqualValues(t, []int32{4, 8192}, []int32{hardware.NumCPU, hardware.MemoryMB})
	require.Len(t, s.OCI.Live("instances", "a"), 1)
	out, _ := s.run(0, "machine list --all-sites", "")
	assert.Regexp(t, `(?s)oci +a +RUNNING .* 4 CPUs, 8Gi .*vsphere +a +RUNNING .* 4 CPUs, 8Gi `, out)

	_, message := s.run(2, "machine reboot a", "")
	assert.Contains(t, message, "--site is required, since a command acts at one site: oci has a; vsphere has a")
	_, message = s.run(2, "machine reboot typo", "")
	assert.Contains(t, message, "found no machine typo at any site")
	out, _ = s.run(0, "__complete machine console b x", "")
	assert.Equal(t, ":4\n", out)
	out, _ = s.run(0, "machine console a --site oci", "")
	assert.Contains(t, strings.ToLower(out), "cloud-init")
}

func TestCreateFromFlagsOnKubeVirt(t *testing.T) {
	t.Parallel()
	cluster, err := kubevirt.Start(kubevirt.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cluster.Close()) })
	require.NoError(t, cluster.AddCatalogue(t.Context(), "default"))
	require.NoError(t, cluster.Client.Create(t.Context(), &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: kubevirt.Image},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{"storage": resource.MustParse("5Gi")}},
		},
	}))
	worker := startWorker(t, "sites: {edge: {kubevirt: {namespace: default, kubeconfig: "+writeFile(t, string(cluster.Kubeconfig))+"}}}")
	run := func(code int, command, stdin string) string {
		t.Helper()
		got := lathe(t, command+worker, stdin)
		require.Equal(t, code, got.code, "%s: %s", command, got.stderr)
		return got.stdout + got.stderr
	}
	assert.Contains(t, run(2, "machine create a --image ubuntu-2404", ""), "DataSource:ubuntu-2404\n  PersistentVolumeClaim:ubuntu-2404")
	assert.Contains(t, run(2, "machine create a --image DataSource:ubuntu-2404 --disk 9Gi", ""), "--disk: 9Gi is less than the image's 10Gi")

	const registryImage = "quay.io/containerdisks/ubuntu:24.04"
	for name, flags := range map[string]string{
		"source":    "--image DataSource:ubuntu-2404 --cpus 4 --memory 8Gi --disk 30Gi --network lan",
		"claim":     "--image PersistentVolumeClaim:ubuntu-2404 --size u1.large",
		"imported":  "--image " + registryImage,
		"ephemeral": "--container-disk --image " + registryImage,
	} {
		create := "machine create " + name + " " + flags
		file := lathe(t, create+" --dry-run"+worker, "")
		require.Zero(t, file.code, file.stderr)
		run(0, create, "")
		assert.Regexp(t, name+` +RUNNING +RUNNING +SUCCEEDED`, run(0, "machine create -f - --wait", file.stdout))
	}
	assert.Regexp(t, `(?s)claim .* 2 CPUs, 8Gi .*imported .* 2 CPUs, 4Gi .*source .* 4 CPUs, 8Gi `, run(0, "machine list --all-sites", ""))

	out := run(4, "machine stop claim ephemeral imported source --wait", "")
	assert.Regexp(t, `(?s)claim +STOPPED +DONE.*imported +STOPPED +DONE.*source +STOPPED +DONE.*ephemeral: POWER_REFUSED`, out)
	assert.Regexp(t, `(?s)\nephemeral +RUNNING.*\nsource +RUNNING`, run(0, "machine reboot ephemeral source --wait", ""))
	assert.Contains(t, strings.ToLower(run(0, "machine console source", "")), "cloud-init")
}

func TestCreateChoosesASubnetOnlyIfOneStandsOut(t *testing.T) {
	s := newShell(t)
	for _, subnet := range s.OCI.Live("subnets", oci.PrivateSubnet) {
		s.OCI.Set(subnet.Text("id"), "lifecycleState", "TERMINATED")
	}
	vcn := s.OCI.Live("subnets", oci.Subnet)[0].Text("vcnId")
	addSubnet := func(name, cidr string, isPrivate bool) {
		s.OCI.Add("subnets", "AVAILABLE", oci.Doc{"vcnId": vcn, "displayName": name, "cidrBlock": cidr, "prohibitPublicIpOnVnic": isPrivate})
	}
	const create = "machine create a --site oci --image ubuntu-2404 --cpus 4 --memory 8Gi"

	out, message := s.run(0, create+" --dry-run", "")
	assert.Equal(t, oci.Subnet, decodeRequest(t, out).GetSpec().GetOci().GetVnic().GetSubnet())
	assert.Empty(t, message)

	addSubnet("not-private", "10.1.128.0/24", false)
	_, message = s.run(2, create, "")
	assert.Regexp(t, `--network: it is required, .* 2 subnets, of which 0 are private; choose from:\n  nodes.*\n  not-private`, message)

	addSubnet("apps", "10.1.129.0/24", true)
	out, message = s.run(0, create+" --wait", "")
	assert.Regexp(t, `a +RUNNING .* 10\.1\.129\.`, out)
	assert.Contains(t, message, `using subnet "apps" (10.1.129.0/24, private), the only private one at site oci`)

	addSubnet("databases", "10.1.130.0/24", true)
	_, message = s.run(2, create, "")
	assert.Contains(t, message, "has 4 subnets, of which 2 are private")
	_, message = s.run(0, create+" --network apps", "")
	assert.Empty(t, message)
}

func TestCreateChoosesAShape(t *testing.T) {
	s := newShell(t)
	for _, subnet := range s.OCI.Live("subnets", oci.PrivateSubnet) {
		s.OCI.Set(subnet.Text("id"), "lifecycleState", "TERMINATED")
	}
	for image, want := range map[string]struct {
		shape string
		ocpus int32
	}{oci.Image: {"VM.Standard.E5.Flex", 2}, oci.ARMImage: {"VM.Standard.A1.Flex", 4}} {
		out, _ := s.run(0, "machine create a --site oci --cpus 4 --dry-run --image "+image, "")
		machine := decodeRequest(t, out).GetSpec().GetOci()
		assert.Equal(t, want.shape, machine.GetShape())
		assert.Equal(t, want.ocpus, machine.GetShapeConfig().GetOcpus())
	}
}

func TestCreatesErrorsNameTheFlagAndTheChoices(t *testing.T) {
	s := newShell(t)
	for range 2 {
		s.OCI.Add("images", "AVAILABLE", oci.Doc{"displayName": "twin"})
	}
	const onOCI = "--site oci --image ubuntu-2404 --network nodes "
	const onVSphere = "--site vsphere --image ubuntu-2404 "
	for flags, want := range map[string]string{
		"--image ubuntu-2404":                   `--site is required; the worker has: oci, vsphere`,
		"--site lab --image ubuntu-2404":        `no site "lab"; the worker has: oci, vsphere`,
		"--site vsphere --image ubuntu":         `--image: site vsphere has no image "ubuntu"; choose from:\n  \S*ubuntu-2404`,
		"--site vsphere --image /DC0/vm/none":   `--image: .*not found`,
		onVSphere + "--network none":            `(?s)--network: site vsphere has no network "none".*VM Network`,
		onVSphere + "--disk 10Gi":               `--disk: `,
		onVSphere + "--memory 1023Mi":           `--memory: `,
		onVSphere + "--cpus 1000":               `--cpus: `,
		onVSphere + "--size big":                `--size: vSphere has no named sizes`,
		"--site oci --image twin":               `--image: "twin" is ambiguous; choose from:(\n  ocid1\.\S+  \(twin\)){2}`,
		onOCI + "--cpus 3":                      `--cpus must be even`,
		onOCI + "--cpus 1000":                   `--cpus, counted in OCPUs: `,
		onOCI + "--memory 1536Mi":               `--memory must be a whole number of GiB`,
		onOCI + "--memory 900Gi":                `--memory: `,
		onOCI + "--disk 20Gi":                   `--disk: `,
		onOCI + "--size VM.GPU.A10.1 --cpus 30": `cannot be used with --size VM.GPU.A10.1`,
	} {
		for _, mode := range []string{" --dry-run", " --wait"} {
			_, message := s.run(2, "machine create a "+flags+mode, "")
			assert.Regexp(t, want, message, flags+mode)
			assert.NotContains(t, message, "spec.", flags+mode)
		}
	}
	_, message := s.run(2, "machine create Not_A_Label --dry-run "+onVSphere, "")
	assert.Contains(t, message, "must be a DNS label")
	assert.Empty(t, s.VCenter.VMs("a"))
	assert.Empty(t, s.OCI.Live("instances", "a"))
}

func TestSSHKeysAreReadAsPeopleSaveThem(t *testing.T) {
	s := newShell(t)
	private, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	public, err := ssh.NewPublicKey(&private.PublicKey)
	require.NoError(t, err)
	encoded := base64.StdEncoding.EncodeToString(public.Marshal())
	bare := "ssh-rsa " + encoded
	line := bare + ` José's key: {"a": b} # c`
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(line + "\r\n")
	require.NoError(t, err)
	pkix, err := x509.MarshalPKIXPublicKey(&private.PublicKey)
	require.NoError(t, err)
	asPEM := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	putty := "---- BEGIN SSH2 PUBLIC KEY ----\r\nComment: \"two \\\r\nlines\"\r\n" + encoded[:64] + "\r\n" + encoded[64:] +
		"\r\n---- END SSH2 PUBLIC KEY ----\r\n"
	keysIn := func(data []byte) []string {
		var config struct {
			Keys []string `json:"ssh_authorized_keys"`
		}
		require.NoError(t, yaml.Unmarshal(data, &config))
		return config.Keys
	}

	const create = "machine create a --site vsphere --image ubuntu-2404 --ssh-key "
	for file, want := range map[string][]string{
		line:                     {line},
		"\ufeff" + line + "\r\n": {line},
		utf16:                    {line},
		"# mine\n\n" + line + "\n no-pty " + bare + "\n": {line, "no-pty " + bare},
		putty:                     {bare},
		asPEM("PUBLIC KEY", pkix): {bare},
		asPEM("RSA PUBLIC KEY", x509.MarshalPKCS1PublicKey(&private.PublicKey)): {bare},
	} {
		out, _ := s.run(0, create+"- --dry-run", file)
		assert.Equal(t, want, keysIn([]byte(decodeRequest(t, out).GetBootstrap().GetText())), "%q", file)
	}

	openSSH, err := ssh.MarshalPrivateKey(private, "")
	require.NoError(t, err)
	for file, want := range map[string]string{
		string(pem.EncodeToMemory(openSSH)):                                          "holds a private key",
		line + "\n" + asPEM("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(private)): "holds a private key",
		"PuTTY-User-Key-File-3: ssh-rsa\n":                                           "holds a private key",
		line + "\n" + bare[:100]:                                                     "has no public key on line 2",
		"\n":                                                                         "has no key",
		strings.Repeat(line+"\n", 50):                                                "limit of 16 KiB",
	} {
		_, message := s.run(2, create+s.file(file), "")
		assert.Contains(t, message, want)
		assert.NotRegexp(t, `[A-Za-z0-9+]{60}`, message)
	}

	_, messages := s.run(0, create+"- --wait", line)
	assert.NotContains(t, messages, "exists already")
	assert.Equal(t, []string{line}, keysIn(s.VCenter.BootedWith("a")))
	_, messages = s.run(0, create+"-", bare)
	assert.Contains(t, messages, "a exists already, and keeps the SSH keys")
}
