package commands

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/cluster-api-lathe/lathe/internal/protofile"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

const (
	maxNames = 100
	// maxBootstrap is the API's limit, checked here so that an endless file is not read to its end.
	maxBootstrap = 512 << 10
)

// inputFlags holds the flags that name a machine or cluster, and the files to read for it.
type inputFlags struct {
	file, bootstrapFile, format string
	ref                         lathev1.Ref
	handle                      string
	nodeJoined                  bool
}

func (a *app) addRefFlags(command *cobra.Command, in *inputFlags) {
	flags := command.Flags()
	flags.StringVar(&in.ref.Site, "site", "", "the site's `name` (default: LATHE_SITE, else the only one that fits)")
	flags.StringVar(&in.ref.Owner, "owner", "", "the `id` of whoever manages the machine or cluster")
	flags.StringVar(&in.ref.Scope, "scope", "", "a `namespace` or compartment other than the site's own")
	flags.StringVar(&in.ref.Tenant, "tenant", "", "the Kubernetes `namespace` that the call is made for")
	_ = command.RegisterFlagCompletionFunc("site", a.completeSites)
}

func addFileFlags(command *cobra.Command, in *inputFlags) {
	command.Flags().StringVarP(&in.file, "file", "f", "",
		"a YAML or JSON `file` with a spec or a whole request; - reads standard input")
	command.Flags().StringVar(&in.handle, "handle", "", "the `handle` from an earlier answer")
}

func addBootstrapFlags(command *cobra.Command, in *inputFlags) {
	command.Flags().StringVar(&in.bootstrapFile, "bootstrap", "",
		"a `file` of bootstrap data, sent byte for byte; - reads standard input")
	command.Flags().StringVar(&in.format, "format", "",
		"the data's `format`: CloudConfig, Ignition or Opaque (default: by its content)")
	_ = command.RegisterFlagCompletionFunc("format",
		cobra.FixedCompletions([]string{"CloudConfig", "Ignition", "Opaque"}, cobra.ShellCompDirectiveNoFileComp))
}

// read returns the content of a file, or of standard input if path is "-". It refuses more than limit bytes.
func (a *app) read(path string, limit int64) ([]byte, error) {
	source := a.stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, invalid("%v", err)
		}
		defer func() { _ = file.Close() }()
		source = file
	}
	data, err := io.ReadAll(io.LimitReader(source, limit+1))
	if err != nil {
		return nil, invalid("%v", err)
	}
	if int64(len(data)) > limit {
		return nil, invalid("%s is over the limit of %d KiB", displayName(path), limit>>10)
	}
	return data, nil
}

// parseFile reads and parses a YAML or JSON file, or standard input if path is "-".
func (a *app) parseFile(path string) (*protofile.File, error) {
	data, err := a.read(path, protofile.MaxSize)
	if err != nil {
		return nil, err
	}
	file, err := protofile.Parse(displayName(path), data)
	if err != nil {
		return nil, invalid("%v", err)
	}
	return file, nil
}

// decode reads a file into the message that a request has at path, which is empty for the request itself. From then
// on, errors name the request's fields as the file does.
func (a *app) decode(file *protofile.File, path string, into proto.Message) (*protofile.Document, error) {
	document, err := file.Decode(into)
	if err == nil {
		a.names = document.Names(path)
	}
	return document, err
}

// nameField makes errors use a name, such as a flag's, for the field at a path in the request.
func (a *app) nameField(path, name string) {
	if a.names.Paths == nil {
		a.names.Paths = map[string]string{}
	}
	a.names.Paths[path] = name
}

// nameFlags makes errors name a flag for each field that it sets, or that it could set and the file does not.
func (a *app) nameFlags(in *inputFlags, inFile *lathev1.Ref) {
	for _, field := range []struct{ path, flag, fromFlag, fromFile string }{
		{"ref.site", "--site", in.ref.GetSite(), inFile.GetSite()},
		{"ref.owner", "--owner", in.ref.GetOwner(), inFile.GetOwner()},
		{"ref.scope", "--scope", in.ref.GetScope(), inFile.GetScope()},
		{"ref.tenant", "--tenant", in.ref.GetTenant(), inFile.GetTenant()},
	} {
		if field.fromFlag != "" || field.fromFile == "" {
			a.nameField(field.path, field.flag)
		}
	}
	if in.handle != "" {
		a.nameField("handle", "--handle")
	}
}

func displayName(path string) string {
	if path == "-" {
		return "standard input"
	}
	return path
}

// request holds the input for one machine. Every machine RPC's request is built from it, since CreateMachineRequest has
// most of their fields.
type request struct {
	*lathev1.CreateMachineRequest
	nodeJoined bool
	// providerID and validateOnly are Adopt's.
	providerID   string
	validateOnly bool
}

// readFile reads --file, which holds a machine's spec or the request of any RPC about one machine.
func (a *app) readFile(path string) (request, error) {
	r := request{CreateMachineRequest: &lathev1.CreateMachineRequest{}}
	if path == "" {
		return r, nil
	}
	file, err := a.parseFile(path)
	if err != nil {
		return r, err
	}
	switch {
	case file.HasKey("nodeJoined", "node_joined"):
		b := &lathev1.BootstrapMachineRequest{}
		_, err = a.decode(file, "", b)
		r.Ref = b.GetRef()
		r.InlineSite = b.GetInlineSite()
		r.Handle = b.GetHandle()
		r.Bootstrap = b.GetBootstrap()
		r.nodeJoined = b.GetNodeJoined()
	case file.HasKey("providerId", "provider_id", "validateOnly", "validate_only"):
		adopt := &lathev1.AdoptMachineRequest{}
		_, err = a.decode(file, "", adopt)
		r.Ref = adopt.GetRef()
		r.InlineSite = adopt.GetInlineSite()
		r.Handle = adopt.GetHandle()
		r.Spec = adopt.GetSpec()
		r.Cluster = adopt.GetCluster()
		r.providerID = adopt.GetProviderId()
		r.validateOnly = adopt.GetValidateOnly()
	case file.HasKey("ref", "spec", "bootstrap", "inlineSite", "inline_site"):
		_, err = a.decode(file, "", r.CreateMachineRequest)
	default:
		r.Spec = &lathev1.MachineSpec{}
		var document *protofile.Document
		document, err = a.decode(file, "spec", r.Spec)
		if err == nil {
			err = document.Validate()
		}
	}
	if err != nil {
		return r, invalid("%v", err)
	}
	return r, nil
}

// requests returns one request for each name. Flags and names override the file.
func (a *app) requests(ctx context.Context, in *inputFlags, names []string) ([]request, error) {
	if in.file == "-" && in.bootstrapFile == "-" {
		return nil, invalid("--file and --bootstrap cannot both read standard input")
	}
	base, err := a.readFile(in.file)
	if err != nil {
		return nil, err
	}
	a.nameFlags(in, base.GetRef())
	if len(names) > 0 {
		a.nameField("ref.name", "NAME")
	}
	base.Ref = cmp.Or(base.GetRef(), &lathev1.Ref{})
	proto.Merge(base.Ref, &in.ref)
	base.Handle = cmp.Or(in.handle, base.GetHandle())
	base.nodeJoined = in.nodeJoined || base.nodeJoined
	if err := a.addBootstrap(base, in); err != nil {
		return nil, err
	}
	if len(names) == 0 && base.GetRef().GetName() != "" {
		names = []string{base.GetRef().GetName()}
	}
	switch {
	case len(names) == 0:
		return nil, invalid("a machine's name is required, as an argument or as ref.name in the file")
	case len(names) > maxNames:
		return nil, invalid("%d names are over the limit of %d", len(names), maxNames)
	case len(slices.Compact(slices.Sorted(slices.Values(names)))) < len(names):
		return nil, invalid("a name is given twice")
	}
	if base.GetInlineSite() == nil {
		base.Ref.Site, err = a.siteFor(ctx, base.GetRef().GetSite(), backendOf(base.GetSpec()))
		if err != nil {
			return nil, err
		}
	}
	requests := make([]request, len(names))
	for i, name := range names {
		requests[i] = base
		requests[i].CreateMachineRequest = proto.CloneOf(base.CreateMachineRequest)
		requests[i].Ref.Name = name
	}
	return requests, nil
}

func (a *app) addBootstrap(r request, in *inputFlags) error {
	if in.bootstrapFile != "" {
		data, err := a.read(in.bootstrapFile, maxBootstrap)
		if err != nil {
			return fmt.Errorf("--bootstrap: %w", err)
		}
		r.Bootstrap = &lathev1.BootstrapData{Content: &lathev1.BootstrapData_Data{Data: data}}
		a.nameField("bootstrap", "--bootstrap")
		a.nameField("bootstrap.data", "--bootstrap")
		a.nameField("bootstrap.format", "--bootstrap")
	}
	if in.format != "" {
		if r.GetBootstrap() == nil {
			return invalid("--format needs bootstrap data")
		}
		r.Bootstrap.Format = in.format
		a.nameField("bootstrap.format", "--format")
	}
	return nil
}

// siteFor returns the given site, or else LATHE_SITE, or else the worker's only site of that backend.
func (a *app) siteFor(ctx context.Context, given, backend string) (string, error) {
	if site := cmp.Or(given, os.Getenv("LATHE_SITE")); site != "" {
		return site, nil
	}
	return a.chooseSite(ctx, backend)
}

// backendOf returns the name of the backend whose block a spec has, or "" if it has none.
func backendOf(spec proto.Message) string {
	message := spec.ProtoReflect()
	if block := message.WhichOneof(message.Descriptor().Oneofs().ByName("backend")); block != nil {
		return string(block.Name())
	}
	return ""
}
