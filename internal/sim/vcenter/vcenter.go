// Package vcenter is govmomi's simulator, made as strict as vCenter where Lathe depends on it.
//
// govmomi keeps the inventory and speaks the wire protocol. This package adds what that lacks: clones that
// take time and honour their whole spec, task and event history, change versions, permissions, guests that
// boot, a property collector that follows its filters, call counts and faults.
package vcenter

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"time"

	"github.com/google/uuid"
	_ "github.com/vmware/govmomi/pbm/simulator" // Storage policies.
	"github.com/vmware/govmomi/simulator"
	_ "github.com/vmware/govmomi/vapi/simulator" // Tags.
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/internal/sim/guest"
	"github.com/cluster-api-lathe/lathe/internal/sim/loopback"
)

// What every simulator has from the start.
const (
	Username   = "lathe"
	Datacenter = "DC0"
	Cluster    = "DC0_C0"
	Datastore  = "LocalDS_0"
	Network    = "VM Network"
	PortGroup  = "DC0_DVPG0"
	// Template has 2 CPUs, 2 GiB of memory, a 20 GiB disk, one card on Network, and hardware vmx-15.
	Template = "ubuntu-2404"
	// Snapshot is the template's only snapshot.
	Snapshot = "base"
)

type moref = types.ManagedObjectReference

// Options shape a simulator.
type Options struct {
	// BootTime is how long a guest takes from power-on to its address.
	BootTime time.Duration
	// ExtraBootTime, if set, makes some guests slower.
	ExtraBootTime func(name string) time.Duration
	// OnBoot, if set, is told of each guest that has come up. It must not block.
	OnBoot func(hostname, id string)
	// Guests, if set, runs a real guest for each VM that is on. The three options above then have no effect.
	Guests guest.Host
}

// VCenter is one simulated vCenter.
type VCenter struct {
	*loopback.Server
	options    Options
	model      *simulator.Model
	objects    *simulator.Registry
	content    types.ServiceContent
	datacenter *simulator.Datacenter
	changes    *changeLog
	closing    chan struct{}
	background sync.WaitGroup

	// mu makes every request and every task atomic, which govmomi's locks on single objects do not.
	mu sync.Mutex
	// serving is the request that holds mu.
	serving *exchange
	sessions
	faults
	taskList
	otherDatacenters
	guests
	placement
	collectors map[moref]*collector
	events     []types.BaseEvent
	clones     []types.CloneVM_Task
	// templates are the names of those that the simulator made itself.
	templates []string
	// assignedMACs counts the MAC addresses that have been handed out.
	assignedMACs uint32
	// unregistered has the VMs that are only files, by the path of their VMX file.
	unregistered map[string]*simulator.VirtualMachine
	// instanceUUIDs has the VM that last had each instance UUID.
	instanceUUIDs map[string]moref
	// placeholders has the VM that each running clone task shows, by the task.
	placeholders map[moref]*simulator.VirtualMachine
	// migrations has the task of each VM that is being migrated.
	migrations map[moref]*mo.Task
	// questions counts the questions that VMs have asked.
	questions int
	// savedGuests has the guest's state in each snapshot that has the memory of a running VM.
	savedGuests map[moref]types.GuestInfo
}

// exchange is one HTTP request.
type exchange struct {
	ctx        context.Context
	loseAnswer bool
}

// govmomiGlobals guards the package variables, such as EvalLicense, that govmomi's simulator writes as it starts and
// that every running one reads.
var govmomiGlobals sync.RWMutex

func newModel() (*simulator.Model, error) {
	govmomiGlobals.Lock()
	defer govmomiGlobals.Unlock()
	model := simulator.VPX()
	model.Host, model.Machine = 0, 0
	model.ServiceContent.About.InstanceUuid = uuid.NewString()
	if err := model.Create(); err != nil {
		return nil, fmt.Errorf("starting govmomi's simulator: %w", err)
	}
	// Only NewServer registers the endpoints, and requests must come through this package's own server.
	model.Service.RegisterEndpoints, model.Service.Listen = true, &url.URL{Host: "127.0.0.1:0"}
	model.Service.NewServer().Close()
	return model, nil
}

// Start runs a simulator with one datacenter, one cluster of three hosts, one datastore and a template.
func Start(options Options) (*VCenter, error) {
	model, err := newModel()
	if err != nil {
		return nil, err
	}
	v := &VCenter{
		options: options, model: model, objects: model.Map(), content: model.ServiceContent, closing: make(chan struct{}),
		sessions:   sessions{password: rand.Text(), soap: map[string]*simulator.Session{}, rest: map[string]bool{}},
		faults:     newFaults(),
		guests:     guests{powerChanges: map[moref]int{}, boots: map[moref]int{}, lastBoots: map[string]bootRecord{}, images: map[moref]string{}},
		collectors: map[moref]*collector{},

		unregistered: map[string]*simulator.VirtualMachine{}, savedGuests: map[moref]types.GuestInfo{},
		instanceUUIDs: map[string]moref{}, placeholders: map[moref]*simulator.VirtualMachine{}, migrations: map[moref]*mo.Task{},
	}
	v.datacenter = v.objects.Any("Datacenter").(*simulator.Datacenter)
	v.locked(func() {
		v.takeOver()
		v.sizePools()
		v.markUplinks()
		v.setUpPlacement()
		err = v.addTemplate(Template)
	})
	if err == nil {
		v.Server, err = loopback.Serve(http.HandlerFunc(v.serveHTTP))
	}
	if err != nil {
		model.Remove()
		return nil, err
	}
	return v, nil
}

// Close stops the simulator and removes its files.
func (v *VCenter) Close() {
	v.mu.Lock()
	close(v.closing)
	v.mu.Unlock()
	v.Server.Close()
	v.background.Wait()
	v.model.Remove()
}

func (v *VCenter) serveHTTP(w http.ResponseWriter, r *http.Request) {
	answer, current := httptest.NewRecorder(), &exchange{ctx: r.Context()}
	v.locked(func() {
		v.serving = current
		switch r.URL.Path {
		case "/sdk", "/pbm", "/pbm/sdk":
			v.model.Service.ServeMux.ServeHTTP(answer, r)
			v.finishOtherTasks()
		case "/screen":
			v.serveScreen(answer, r)
		default:
			v.serveREST(answer, r)
		}
	})
	if current.loseAnswer {
		panic(http.ErrAbortHandler)
	}
	for name, values := range answer.Header() {
		w.Header()[name] = values
	}
	w.WriteHeader(answer.Code)
	_, _ = answer.Body.WriteTo(w) // The client may have gone.
}

func (v *VCenter) locked(work func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	govmomiGlobals.RLock()
	defer govmomiGlobals.RUnlock()
	work()
}

// unlocked lets other requests and tasks run while one waits.
func (v *VCenter) unlocked(wait func()) {
	current := v.serving
	govmomiGlobals.RUnlock()
	v.mu.Unlock()
	wait()
	v.mu.Lock()
	govmomiGlobals.RLock()
	v.serving = current
}

// later runs work once ready delivers or is closed, unless the simulator stops first. v.mu is held.
func later[T any](v *VCenter, ready <-chan T, work func()) {
	select {
	case <-v.closing:
		return
	default:
	}
	v.background.Go(func() {
		select {
		case <-ready:
			v.locked(work)
		case <-v.closing:
		}
	})
}

// admin returns a context in which govmomi's simulator acts for this package.
func (v *VCenter) admin() *simulator.Context {
	ctx := *v.model.Service.Context
	ctx.Session = &simulator.Session{Registry: simulator.NewRegistry(), Map: v.objects}
	return &ctx
}

func (o Options) bootTime(name string) time.Duration {
	if o.ExtraBootTime == nil {
		return o.BootTime
	}
	return o.BootTime + o.ExtraBootTime(name)
}
