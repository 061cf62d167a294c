// Package oci simulates the parts of Oracle Cloud that Lathe uses, for the real SDK. It checks signatures and
// limits, counts calls and injects faults.
package oci

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cluster-api-lathe/lathe/internal/sim/guest"
	"github.com/cluster-api-lathe/lathe/internal/sim/loopback"
)

// What every simulator has from the start.
const (
	Region      = "us-phoenix-1"
	Tenancy     = "ocid1.tenancy.oc1..sim"
	User        = "ocid1.user.oc1..sim"
	Fingerprint = "20:3b:97:13:55:1c:5b:0d:d3:37:d8:50:4e:c5:3a:34"
	// SessionToken signs with the same key as the user.
	SessionToken = "simulated-session"

	// Image is for x86 shapes and ARMImage for ARMShape. Only FixedShape can be launched without a size.
	Image      = "ubuntu-2404"
	ARMImage   = "ubuntu-2404-arm"
	Shape      = "VM.Standard.E5.Flex"
	ARMShape   = "VM.Standard.A1.Flex"
	FixedShape = "VM.GPU.A10.1"

	// Each compartment has a public Subnet with IPv6, a PrivateSubnet and a Group, by these names.
	Subnet        = "nodes"
	PrivateSubnet = "private"
	Group         = "nodes"
)

// Options shape a simulator.
type Options struct {
	// BootTime is how long a launch takes, and WorkTime any other change.
	BootTime, WorkTime time.Duration
	// ExtraBootTime, if set, makes some guests slower.
	ExtraBootTime func(name string) time.Duration
	// OnBoot, if set, is told of each guest that has come up. It must not block.
	OnBoot func(hostname, id string)
	// Guests, if set, runs a real guest for each running instance, and has the load balancers carry traffic.
	Guests guest.Host
	// PageSize is the most items in a page. The default is 100.
	PageSize int
	// ShortKey gives the user a key of 1,024 bits, which OCI would refuse. A long test then spends far less time on signing.
	ShortKey bool
	// RefusesLegacyMetadata refuses a launch that leaves version 1 of the metadata service on, as some tenancies do
	// (kubernetes-sigs/image-builder#2031).
	RefusesLegacyMetadata bool
	// OneDomain gives the region one availability domain in place of three.
	OneDomain bool
	// NoAllServices has the region list no label for all of Oracle's services.
	NoAllServices bool
	// Bare leaves out the compartments' networks.
	Bare bool
	// Policy, if set, has all that the user is allowed, as statements such as "use load-balancers".
	Policy []string
	// RequiredTag, if set, is a defined tag, as "namespace.key", without which nothing can be created.
	RequiredTag string
	Unverified
}

// Unverified has a switch for each behaviour that Oracle does not document.
type Unverified struct {
	// EmptyPages puts an empty page before each full one.
	EmptyPages bool
	// FailureBindsToken ties a retry token to the body of a launch that failed, and FailureSpendsToken invalidates it.
	FailureBindsToken, FailureSpendsToken bool
	// ReplayShowsOriginal replays an instance as it was at its launch.
	ReplayShowsOriginal bool
	// TokenOutlivesInstance replays a terminated instance.
	TokenOutlivesInstance bool
	// MismatchIs400 and MissingIs404 choose the other status for a token's other body, and for a missing image or subnet.
	MismatchIs400, MissingIs404 bool
	// UpdatesInAnyState lets an instance be tagged while it is provisioning or terminated.
	UpdatesInAnyState bool
	// NoTerminationDuringLaunch refuses to terminate an instance that is provisioning.
	NoTerminationDuringLaunch bool
	// NoForceWhileStopping refuses STOP and RESET while a soft action waits for the guest.
	NoForceWhileStopping bool
	// TokensPerSigner gives each identity its own retry tokens.
	TokensPerSigner bool
	// ClassicTakesOneChange has a classic load balancer refuse a change while another is under way.
	ClassicTakesOneChange bool
	// PreservingNeedsTarget has a backend set that preserves source addresses refuse a backend without a targetId.
	PreservingNeedsTarget bool
	// SubnetDeleteFailsLate accepts the deletion of a subnet that is in use, which then turns AVAILABLE again.
	SubnetDeleteFailsLate bool
	// TakenAddressFailsEarly refuses a launch that asks for an address in use. Otherwise it is accepted, and then fails.
	TakenAddressFailsEarly bool
}

// OtherWay has every switch on that can be on with the rest, but for those under which Lathe promises less:
// NoTerminationDuringLaunch, NoForceWhileStopping and TokensPerSigner.
var OtherWay = Unverified{
	EmptyPages: true, FailureBindsToken: true, ReplayShowsOriginal: true, TokenOutlivesInstance: true,
	MismatchIs400: true, MissingIs404: true, UpdatesInAnyState: true, ClassicTakesOneChange: true,
	PreservingNeedsTarget: true, SubnetDeleteFailsLate: true, TakenAddressFailsEarly: true,
}

// Cloud is one simulated region.
type Cloud struct {
	*loopback.Server
	// Compartment is the usual one, and OtherCompartment a second.
	Compartment, OtherCompartment string

	options Options
	routes  *http.ServeMux
	closing chan struct{}

	// mu makes every request atomic.
	mu sync.Mutex
	// resources are by the name of their collection, oldest first.
	resources map[string][]*resource
	byID      map[string]*resource
	tokens    map[string]*token
	agenda    []appointment
	lastTime  time.Time
	addresses int
	// machines has what each instance's real guest is switched on with, by the instance's id.
	machines map[string]guest.Machine
	// guests are by the instance's id too.
	guests map[string]*guestState
	// forbidden describes each call that Options.Policy did not allow.
	forbidden []string
	faults
}

// appointment is a change that happens by itself. One that reports false is tried again at the next request.
type appointment struct {
	at     time.Time
	happen func() bool
}

// The keys are shared, since making one takes a while.
var userKey, shortKey = keyOnDemand(2048), keyOnDemand(1024)

func keyOnDemand(bits int) func() *rsa.PrivateKey {
	return sync.OnceValue(func() *rsa.PrivateKey {
		key, _ := rsa.GenerateKey(rand.Reader, bits) // It fails only for too few bits.
		return key
	})
}

// Key returns the user's private key in every simulator without Options.ShortKey, as PEM.
func Key() string { return encodeKey(userKey()) }

// Key returns the user's private key in this simulator, as PEM.
func (c *Cloud) Key() string { return encodeKey(c.key()) }

func (c *Cloud) key() *rsa.PrivateKey {
	if c.options.ShortKey {
		return shortKey()
	}
	return userKey()
}

func encodeKey(key *rsa.PrivateKey) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}))
}

func newID(kind string) string { return "ocid1." + kind + ".oc1.phx." + strings.ToLower(rand.Text()) }

// Start runs a simulator.
func Start(options Options) (c *Cloud, err error) {
	c = &Cloud{
		Compartment: newID("compartment"), OtherCompartment: newID("compartment"),
		options: options, routes: http.NewServeMux(), closing: make(chan struct{}),
		resources: map[string][]*resource{}, byID: map[string]*resource{}, tokens: map[string]*token{}, faults: newFaults(),
		machines: map[string]guest.Machine{}, guests: map[string]*guestState{},
	}
	c.routeCompute()
	c.routeNetworks()
	c.routeBalancers()
	c.routes.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		refuse(http.StatusNotFound, "NotFound", "There is no operation supported at the URI path you specified.").write(w)
	})
	c.seed()
	c.Server, err = loopback.Serve(c.routes)
	return c, err
}

// Close stops the simulator.
func (c *Cloud) Close() {
	close(c.closing)
	c.Server.Close()
}

// locked takes the lock, applies the scheduled changes that are due, and runs work.
func (c *Cloud) locked(work func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	due, now := c.agenda, time.Now()
	c.agenda = nil
	left := slices.DeleteFunc(due, func(a appointment) (done bool) {
		if a.at.After(now) {
			return false
		}
		return a.happen()
	})
	c.agenda = append(left, c.agenda...)
	work()
}

func (c *Cloud) after(delay time.Duration, happen func()) {
	c.agenda = append(c.agenda, appointment{time.Now().Add(delay), func() bool { happen(); return true }})
	if c.options.Guests != nil {
		// Real guests see the change whether or not anyone asks.
		time.AfterFunc(delay, func() { c.locked(func() {}) })
	}
}

// now returns a timestamp in milliseconds, as OCI's are. Each is later than the last, so they order resources.
func (c *Cloud) now() string {
	c.lastTime = c.lastTime.Add(time.Millisecond)
	if time.Now().After(c.lastTime) {
		c.lastTime = time.Now().Truncate(time.Millisecond)
	}
	return c.lastTime.UTC().Format("2006-01-02T15:04:05.000Z")
}

func (o Options) bootTime(name string) time.Duration {
	if o.ExtraBootTime == nil {
		return o.BootTime
	}
	return o.BootTime + o.ExtraBootTime(name)
}
