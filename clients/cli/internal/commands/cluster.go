package commands

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// clusterResponse is the response of any RPC of ClusterService.
type clusterResponse interface {
	proto.Message
	GetCluster() *lathev1.Cluster
}

// clusterCall makes one RPC of ClusterService. It also returns how long to wait before repeating the call, which is nil
// when the work is done.
type clusterCall func(context.Context, *lathev1.EnsureClusterRequest) (clusterResponse, *durationpb.Duration, error)

func (a *app) clusterCommand() *cobra.Command {
	command := commandGroup("cluster", "Make and delete a cluster's endpoint, network and failure domains",
		a.clusterVerb("ensure", "Make a cluster, or bring it in step with its spec", "the cluster is ready",
			func(ctx context.Context, r *lathev1.EnsureClusterRequest) (clusterResponse, *durationpb.Duration, error) {
				got, err := callWithRetry(ctx, a.client.Clusters.Ensure, r)
				return got, got.GetRetryAfter(), err
			}),
		a.clusterVerb("get", "Report on a cluster", "",
			func(ctx context.Context, r *lathev1.EnsureClusterRequest) (clusterResponse, *durationpb.Duration, error) {
				got, err := callWithRetry(ctx, a.client.Clusters.Get, &lathev1.GetClusterRequest{
					Ref:        r.GetRef(),
					InlineSite: r.GetInlineSite(),
					Handle:     r.GetHandle(),
					Spec:       r.GetSpec(),
				})
				return got, nil, err
			}),
		a.clusterVerb("delete", "Delete what was made for a cluster that has no machines", "the cluster is gone",
			func(ctx context.Context, r *lathev1.EnsureClusterRequest) (clusterResponse, *durationpb.Duration, error) {
				got, err := callWithRetry(ctx, a.client.Clusters.Delete, &lathev1.DeleteClusterRequest{
					Ref:        r.GetRef(),
					InlineSite: r.GetInlineSite(),
					Handle:     r.GetHandle(),
					NotAfter:   r.GetNotAfter(),
				})
				return got, got.GetRetryAfter(), err
			}))
	command.Aliases = []string{"clusters"}
	return command
}

// clusterVerb returns one subcommand of `lathe cluster`. until says what --wait waits for, and is empty for a command
// without that flag.
func (a *app) clusterVerb(verb, short, until string, send clusterCall) *cobra.Command {
	in := &inputFlags{}
	w := &waitFlags{}
	command := &cobra.Command{
		Use:               verb + " [NAME]",
		Short:             short,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	command.Example = "  lathe cluster " + verb + " prod --site lab -f cluster.yaml"
	a.addRefFlags(command, in)
	addFileFlags(command, in)
	if until != "" {
		// --wait is the default, because the worker makes progress only while the call is repeated.
		w.addFlags(command, true, until)
	}
	command.RunE = a.runWithWorker(func(ctx context.Context, names []string) error {
		r, err := a.clusterRequest(ctx, in, names)
		if err != nil {
			return err
		}
		got, delay, err := send(ctx, r)
		if err == nil && w.wait && delay != nil {
			named := request{CreateMachineRequest: &lathev1.CreateMachineRequest{Ref: r.GetRef()}}
			waiter := a.newWaiter(named, a.newProgress([]request{named}, true), *w)
			ctx, cancel := waiter.withTimeout(ctx)
			defer cancel()
			for err == nil && delay != nil {
				waiter.show(fmt.Sprintf("%-12s  %s", clusterState(got.GetCluster()), got.GetCluster().GetMessage()))
				err = waiter.retry(ctx, delay.AsDuration(), nil, func() (err error) {
					got, delay, err = send(ctx, r)
					return err
				})
			}
			waiter.progress.stop()
		}
		if err != nil {
			return err
		}
		if err := show(a, clusterRows(r.GetRef().GetName(), got.GetCluster()), got); err != nil {
			return err
		}
		return a.showResourceIDs(got.GetCluster().GetResourceIds())
	})
	return command
}

// clusterRequest builds a request from --file, which holds a spec or a whole request. Flags and the name override the file.
func (a *app) clusterRequest(ctx context.Context, in *inputFlags, names []string) (*lathev1.EnsureClusterRequest, error) {
	r := &lathev1.EnsureClusterRequest{}
	if in.file != "" {
		file, err := a.parseFile(in.file)
		if err != nil {
			return nil, err
		}
		if file.HasKey("ref", "spec", "inlineSite", "inline_site") {
			_, err = a.decode(file, "", r)
		} else {
			r.Spec = &lathev1.ClusterSpec{}
			_, err = a.decode(file, "spec", r.Spec)
		}
		if err != nil {
			return nil, invalid("%v", err)
		}
	} else {
		// A field that the cluster lacks is named as it would be in a file with a spec.
		a.nameField("spec", "")
	}
	a.nameFlags(in, r.GetRef())
	if len(names) > 0 {
		a.nameField("ref.name", "NAME")
	}
	r.Ref = cmp.Or(r.GetRef(), &lathev1.Ref{})
	r.Handle = cmp.Or(in.handle, r.GetHandle())
	proto.Merge(r.Ref, &in.ref)
	r.Ref.Name = cmp.Or(strings.Join(names, ""), r.GetRef().GetName())
	if r.Ref.Name == "" {
		return nil, invalid("a cluster's name is required, as an argument or as ref.name in the file")
	}
	var err error
	if r.GetInlineSite() == nil {
		r.Ref.Site, err = a.siteFor(ctx, r.GetRef().GetSite(), backendOf(r.GetSpec()))
	}
	return r, err
}

func clusterState(cluster *lathev1.Cluster) string {
	if cluster == nil {
		return "GONE"
	}
	return strings.TrimPrefix(cluster.GetState().String(), "CLUSTER_STATE_")
}

func clusterRows(name string, cluster *lathev1.Cluster) [][]string {
	var endpoint string
	if e := cluster.GetEndpoint(); e != nil {
		endpoint = net.JoinHostPort(e.GetHost(), fmt.Sprint(e.GetPort()))
	}
	var domains []string
	for _, domain := range cluster.GetFailureDomains() {
		domains = append(domains, domain.GetName())
	}
	return [][]string{
		{"NAME", "STATE", "ENDPOINT", "FAILURE-DOMAINS", "MESSAGE"},
		{name, clusterState(cluster), endpoint, strings.Join(domains, ","), cluster.GetMessage()},
	}
}

// showResourceIDs prints a second table, if there are ids. The other formats have them in the response.
func (a *app) showResourceIDs(ids map[string]string) error {
	if a.output != "table" || len(ids) == 0 {
		return nil
	}
	rows := [][]string{{}, {"RESOURCE", "ID"}}
	for _, name := range slices.Sorted(maps.Keys(ids)) {
		rows = append(rows, []string{name, ids[name]})
	}
	return a.printTable(rows)
}
