package chaos

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

// cluster is what a careful caller remembers of one.
type cluster struct {
	story
	ref  *lathev1.Ref
	spec *lathev1.ClusterSpec

	// handles has each that the caller was given, oldest first, and handle is the latest.
	handles []string
	handle  string
	// notAfter is that of the last Ensure, and unanswered that of the last one that failed.
	notAfter, unanswered *timestamppb.Timestamp
	// expiredEnsures counts those whose not_after passed before they could build. Each gives the next a second more.
	expiredEnsures int
}

func (s story) newCluster() *cluster {
	return &cluster{
		story: s,
		ref:   &lathev1.Ref{Site: s.platform.name, Name: s.name, Owner: s.owner()},
		spec:  rig.Decode(s.platform.clusterSpec, &lathev1.ClusterSpec{}),
	}
}

func (c *cluster) ensure() bool {
	return c.until("making cluster "+c.name, func(ctx context.Context) string {
		c.notAfter = timestamppb.New(time.Now().Add(time.Duration(3+c.expiredEnsures) * time.Second))
		answer, err := c.client.Clusters.Ensure(ctx, &lathev1.EnsureClusterRequest{Ref: c.ref, Handle: c.handle, Spec: c.spec, NotAfter: c.notAfter})
		if clients.Reason(err) == lathev1.ErrorReason_ERROR_REASON_CREATE_EXPIRED {
			c.expiredEnsures++
		}
		if err != nil {
			c.unanswered = c.notAfter
			return c.failed(err)
		}
		c.handle = answer.GetHandle()
		c.handles = slices.Compact(append(c.handles, c.handle))
		return wait.Unless(answer.GetCluster().GetState() == lathev1.ClusterState_CLUSTER_STATE_READY, answer)
	})
}

func (c *cluster) deleteCall(handle string) call {
	return call{"the cluster's Delete", func(ctx context.Context) (outcome, error) {
		answer, err := c.client.Clusters.Delete(ctx, &lathev1.DeleteClusterRequest{Ref: c.ref, Handle: handle, NotAfter: c.unanswered})
		return goneOrUndecided(answer.GetGone()), err
	}}
}

func (c *cluster) getCall(handle string) call {
	return call{"the cluster's Get", func(ctx context.Context) (outcome, error) {
		answer, err := c.client.Clusters.Get(ctx, &lathev1.GetClusterRequest{Ref: c.ref, Handle: handle})
		return outcome(answer.GetCluster().GetState().String()), err
	}}
}

func (c *cluster) delete() bool { return c.expectAnswer(gone, c.deleteCall(c.handle)) }

// find returns nil if the run is over.
func (c *cluster) find() resource {
	var found resource
	ok := c.administer("finding cluster "+c.name, func(context.Context) (err error) {
		found, err = c.platform.findCluster(c.name)
		return err
	})
	if !ok {
		return nil
	}
	return found
}

// controlPlane returns two machines that are yet to be made.
func (c *cluster) controlPlane() (members []*machine) {
	for _, suffix := range []string{"-a", "-b"} {
		m := c.machine(c.name+suffix, c.platform.memberSpec)
		m.order.Spec.Role = "ControlPlane"
		m.order.Cluster = &lathev1.ClusterInfo{Name: c.name, Spec: c.spec}
		members = append(members, m)
	}
	return members
}

// together takes a step for all machines at once.
func together(machines []*machine, step func(*machine) bool) {
	var steps sync.WaitGroup
	for _, m := range machines {
		steps.Go(func() { step(m) })
	}
	steps.Wait()
}

func (c *cluster) live() {
	c.ensure()
	together(c.controlPlane(), (*machine).live)
	if c.ctx.Err() == nil && c.platform.members != nil && len(c.platform.members(c.name)) > 0 {
		c.violate("leak", "the load balancer of %s still has %v", c.name, c.platform.members(c.name))
	}
	c.delete()
}

func (c *cluster) reuseName() {
	later := c.newCluster()
	c.ensure()
	// The caller cannot always know that its Ensure was answered. The later cluster then follows closely on the last
	// moment that the old handle stands for.
	c.unanswered = c.notAfter
	if !c.delete() || !later.ensure() {
		return
	}
	var members []*machine
	if c.platform.rulesOnly {
		members = later.controlPlane()
	}
	together(members, (*machine).bringUp)
	subject := later.find()
	if subject == nil {
		return
	}
	protected := c.protect(subject, "the later cluster "+c.name)
	for _, handle := range c.handles {
		if c.platform.rulesOnly {
			c.expectAnswer(clusterInUse, c.deleteCall(handle))
		} else {
			c.expectAnswer(gone, c.deleteCall(handle))
			c.expectAnswer(clusterNotFound, c.getCall(handle))
		}
	}
	if c.release(protected) {
		together(members, (*machine).delete)
		later.delete()
	}
}

func (c *cluster) removeMarks() {
	c.ensure()
	subject := c.find()
	if subject == nil {
		return
	}
	undo := c.editMarks(subject.(markedResource), removeMarks)
	protected := c.protect(subject, "the unmarked cluster "+c.name)
	c.expectAnswer(marksRemoved, c.deleteCall(c.handle), c.getCall(c.handle))
	if c.release(protected) && undo() {
		c.delete()
	}
}

func (c *cluster) copyNetwork() {
	c.ensure()
	subject := c.find()
	if subject == nil {
		return
	}
	twin := subject.(ociResource).twin()
	protectedTwin := c.protect(twin, "the copy of the VCN of "+c.name)
	protectedOriginal := c.protect(subject, "cluster "+c.name+", which has a copy,")
	// OCI's deletions take several calls, so one Delete that leaves the copy alone would prove little.
	for range 3 {
		c.until("the Delete of "+c.name+" to name the copy", func(ctx context.Context) string {
			answer, err := c.client.Clusters.Delete(ctx, &lathev1.DeleteClusterRequest{Ref: c.ref, Handle: c.handle})
			if answer.GetGone() {
				c.violate("wrong answer", "cluster %s is gone, although it has a copy", c.name)
			}
			return cmp.Or(c.failed(err), wait.Unless(slices.Contains(answer.GetCluster().GetCopies(), twin.id()), answer))
		})
	}
	if !c.release(protectedTwin) || !c.release(protectedOriginal) {
		return
	}
	c.editMarks(twin, removeMarks)
	protectedTwin = c.protect(twin, "the unmarked copy of the VCN of "+c.name)
	c.delete()
	c.release(protectedTwin)
}
