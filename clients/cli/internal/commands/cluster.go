package commands

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/cluster-api-lathe/lathe/internal/protofile"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// clusterAnswer is any answer of ClusterService.
type clusterAnswer interface {
	proto.Message
	GetCluster() *lathev1.Cluster
}

// clusterCall makes one call. The delay is nil once there is nothing to wait for.
type clusterCall func(context.Context, *lathev1.EnsureClusterRequest) (clusterAnswer, *durationpb.Duration, error)

func (a *app) clusterCommand() *cobra.Command {
	command := group("cluster", "Make and delete a cluster's endpoint, network and failure domains",
		a.clusterVerb("ensure", "Make a cluster, or bring it in step with its spec", "the cluster is ready",
			func(ctx context.Context, r *lathev1.EnsureClusterRequest) (clusterAnswer, *durationpb.Duration, error) {
				got, err := call(ctx, a.client.Clusters.Ensure, r)
				return got, got.GetRetryAfter(), err
			}),
		a.clusterVerb("get", "Report on a cluster", "",
			func(ctx context.Context, r *lathev1.EnsureClusterRequest) (clusterAnswer, *durationpb.Duration, error) {
				got, err := call(ctx, a.client.Clusters.Get,
					&lathev1.GetClusterRequest{Ref: r.GetRef(), InlineSite: r.GetInlineSite(), Handle: r.GetHandle(), Spec: r.GetSpec()})
				return got, nil, err
			}),
		a.clusterVerb("delete", "Delete what was made for a cluster that has no machines", "the cluster is gone",
			func(ctx context.Context, r *lathev1.EnsureClusterRequest) (clusterAnswer, *durationpb.Duration, error) {
				got, err := call(ctx, a.client.Clusters.Delete,
					&lathev1.DeleteClusterRequest{Ref: r.GetRef(), InlineSite: r.GetInlineSite(), Handle: r.GetHandle(), NotAfter: r.GetNotAfter()})
				return got, got.GetRetryAfter(), err
			}))
	command.Aliases = []string{"clusters"}
	return command
}

func (a *app) clusterVerb(verb, short, until string, send clusterCall) *cobra.Command {
	in, w := &input{}, &waiting{}
	command := &cobra.Command{Use: verb + " [NAME]", Short: short, Args: cobra.MaximumNArgs(1), ValidArgsFunction: cobra.NoFileCompletions}
	a.addRefFlags(command, in)
	addFileFlags(command, in)
	if until != "" {
		// The work goes on only while someone repeats the call.
		w.addFlags(command, true, until)
	}
	command.RunE = a.action(func(ctx context.Context, names []string) error {
		r, err := a.clusterRequest(ctx, in, names)
		if err != nil {
			return err
		}
		got, delay, err := send(ctx, r)
		if err == nil && w.wait && delay != nil {
			named := request{CreateMachineRequest: &lathev1.CreateMachineRequest{Ref: r.GetRef()}}
			f := a.follow(named, a.newProgress([]request{named}, true), *w)
			ctx, cancel := f.limit(ctx)
			defer cancel()
			for err == nil && delay != nil {
				f.show(fmt.Sprintf("%-12s  %s", clusterState(got.GetCluster()), got.GetCluster().GetMessage()))
				err = f.next(ctx, delay.AsDuration(), nil, func() (err error) {
					got, delay, err = send(ctx, r)
					return err
				})
			}
			f.progress.stop()
		}
		if err != nil {
			return err
		}
		return show(a, clusterRows(r.GetRef().GetName(), got.GetCluster()), got)
	})
	return command
}

// clusterRequest takes a bare spec or a whole request. Flags and the name outrank the file.
func (a *app) clusterRequest(ctx context.Context, in *input, names []string) (*lathev1.EnsureClusterRequest, error) {
	r := &lathev1.EnsureClusterRequest{}
	if in.file != "" {
		data, err := a.read(in.file, protofile.MaxSize)
		if err != nil {
			return nil, err
		}
		var into proto.Message = r
		if !protofile.HasKey(data, "ref", "spec", "inlineSite", "inline_site") {
			r.Spec = &lathev1.ClusterSpec{}
			into = r.Spec
		}
		if _, err := protofile.Decode(displayName(in.file), data, into); err != nil {
			return nil, invalid("%v", err)
		}
	}
	r.Ref, r.Handle = cmp.Or(r.GetRef(), &lathev1.Ref{}), cmp.Or(in.handle, r.GetHandle())
	proto.Merge(r.Ref, &in.ref)
	if r.Ref.Name = cmp.Or(strings.Join(names, ""), r.GetRef().GetName()); r.Ref.Name == "" {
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
