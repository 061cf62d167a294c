package conformance

import (
	"testing"
	"time"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// platform is all that the suite knows about a backend: one simulated platform, for one case. Its methods
// go to the simulator directly, never through Lathe, and fail the case if they cannot do their job. A
// name is a machine's name in the site's own scope.
type platform interface {
	administrator

	Fixture() fixture
	// Elsewhere starts a platform with another identity.
	Elsewhere() platform

	// Instances gives the live machines that were made under a name, oldest first.
	Instances(name string) []instance
	// Leftovers describes all that exists now and did not at the start, in every scope: machines, disks, data.
	Leftovers() []string

	// AddForeign makes a running machine without Lathe's marks. snapshot describes it so fully that any
	// change shows. It is removed when the case ends.
	AddForeign(name string) (snapshot func() string)
	// AddFromOwnProvider makes a running machine with this bootstrap data as the platform's own Cluster API provider
	// does. What is left of it is removed when the case ends.
	AddFromOwnProvider(name string, data []byte) (providerID string)
	// PowerOff and Remove do what an administrator could do behind Lathe's back.
	PowerOff(name string)
	Remove(name string)

	// Boots counts how often a machine's guest has booted.
	Boots(name string) int
	// Hang makes a machine's guest ignore requests to shut down or reboot.
	Hang(name string)
	// OfferInventory gives the site an image, and the rights to list all that a spec can name, if it lacks them.
	OfferInventory()

	// Outage cuts every connection and refuses new ones.
	Outage() (restore func())
	// Forbid takes away the right to see machines, in whatever way the platform shows that.
	Forbid() (restore func())
	// LoseCreateAnswer lets the next call that makes a machine take effect, and drops its answer.
	LoseCreateAnswer() (lost func() bool)
	// LoseChangeAnswer does that to the next call that changes what a cluster has, unless KeepAnswers comes first.
	LoseChangeAnswer() (lost func() bool)
	KeepAnswers()
	// StallCreate keeps the next call that makes a machine waiting. Later ones pass.
	StallCreate() (reached func() bool, release func())
	// SlowBuilds lets calls that make machines succeed, and keeps the builds from finishing.
	SlowBuilds() (release func())
}

// fixture has the facts about a platform that never change.
type fixture struct {
	// Site names no file, so that it serves in a config and in a request alike.
	Site *lathev1.InlineSite
	// SettleTime covers the simulator's lag.
	SettleTime time.Duration
	// Secrets are the parts of Site that must never be shown.
	Secrets []string
	// OtherScope is a second scope that the credentials can use, on a backend that has scopes.
	OtherScope string

	// Spec builds a machine that comes to run.
	Spec *lathev1.MachineSpec
	// BadSpec is valid by the proto's rules, but its field BadField names BadValue, which the platform refuses
	// or lacks.
	BadSpec            *lathev1.MachineSpec
	BadField, BadValue string
	// StaticAddress is one that the first interface of StaticSpec could have.
	StaticAddress string
	StaticSpec    *lathev1.MachineSpec

	// Cluster has Lathe make all that it can, and ClusterMachine comes to run in it. OwnNetwork needs nothing
	// but an endpoint.
	Cluster, OwnNetwork *lathev1.ClusterSpec
	ClusterMachine      *lathev1.MachineSpec
}

// instance is a machine as its platform has it.
type instance struct {
	// ID is what Lathe reports as location.id.
	ID string
	On bool
	// Data is the bootstrap data that a guest would read now.
	Data []byte
}

// startPlatform starts a platform that lasts as long as t.
type startPlatform func(t *testing.T) platform
