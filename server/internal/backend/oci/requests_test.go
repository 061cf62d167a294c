package oci

import (
	"fmt"
	"net/http"
	"path"
	"sync/atomic"
	"testing"
	"time"

	"github.com/oracle/oci-go-sdk/v65/common"
	"github.com/oracle/oci-go-sdk/v65/core"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

func TestANewMachinesAddressTakesOnlyTheFirstPages(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	for i := range 10 {
		require.NoError(t, l.create(fmt.Sprint("m", i), spec("")))
	}
	for i := range 10 {
		l.Await(fmt.Sprint("m", i), backend.ReasonRunning)
	}
	// This one shows that the watch has finished with the others.
	require.NoError(t, l.create("last", spec("")))
	l.Await("last", backend.ReasonRunning)

	before := l.sim.Calls()
	require.NoError(t, l.create("new", spec("")))
	l.Await("new", backend.ReasonRunning)
	after := l.sim.Calls()
	// A call and the watch may each read it. Each whole list has six pages.
	assert.LessOrEqual(t, after["ListVnicAttachments"]-before["ListVnicAttachments"], 2)
	assert.LessOrEqual(t, after["ListPrivateIps"]-before["ListPrivateIps"], 2)
}

func TestAListOfAttachmentsEndsEarlyOnlyIfTheRestCannotMatter(t *testing.T) {
	attached := func(id string, second int64) core.VnicAttachment {
		return core.VnicAttachment{InstanceId: &id, TimeCreated: &common.SDKTime{Time: time.Unix(second, 0)}}
	}
	lister := &addressLister{instances: []*instance{{id: "a", launched: time.Unix(10, 0)}}}
	hasAll := func(listed ...core.VnicAttachment) bool { return lister.hasAllAttachments(listed) }
	assert.True(t, hasAll(attached("a", 11), attached("b", 9)))
	assert.False(t, hasAll(), "a page may be empty")
	assert.False(t, hasAll(attached("a", 20), attached("b", 12)), "the primary VNIC may be yet to come")
	assert.False(t, hasAll(attached("b", 12), attached("c", 9)), "the list may be grouped by availability domain")
	assert.False(t, hasAll(attached("b", 5), attached("a", 20), attached("c", 9)), "the list is in no order")
}

func TestDeletesShareTheirListOfCaptures(t *testing.T) {
	t.Parallel()
	l := startCloud(t, sim.Options{}).anotherThatHasListed()
	var captureLists, instanceLists atomic.Int32
	allWait := make(chan struct{})
	l.sim.Meddle(func(w http.ResponseWriter, r *http.Request, simulator http.Handler) {
		if path.Base(r.URL.Path) == "instanceConsoleHistories" {
			captureLists.Add(1)
			await(t, allWait)
		} else {
			instanceLists.Add(1)
		}
		simulator.ServeHTTP(w, r)
	})

	const count = 10
	var deletes errgroup.Group
	for i := range count {
		deletes.Go(func() error {
			_, err := l.Machines.Delete(t.Context(), &lathev1.DeleteMachineRequest{Ref: workertest.Ref(fmt.Sprint("m", i))})
			return err
		})
		wait.For(t, "the search for the machine", func() string { return wait.Unless(int(instanceLists.Load()) > i, "none") })
	}
	close(allWait)
	require.NoError(t, deletes.Wait())
	assert.Less(t, int(captureLists.Load()), count/2)
}
