package backend

import (
	"context"
	"log/slog"
	"time"

	"github.com/jonboulle/clockwork"
	"google.golang.org/protobuf/proto"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// Driver describes a kind of backend to the worker.
type Driver struct {
	// Name is also the name of the backend's block in sites and specs.
	Name         string
	Capabilities *lathev1.Capabilities
	// RequestsPerSecond and SettleTime are the defaults of a site's limits.
	RequestsPerSecond float64
	SettleTime        time.Duration
	// ConfirmationCanWait means that confirming a machine's bootstrap only records that fact, so it may give way to
	// creates. It is false if a confirmation erases bootstrap data, or stores anything that protects the machine.
	ConfirmationCanWait bool
	// IDInHint returns the Machine.ID that a lookup hint was made for, or "" if the hint has none. A backend sets it if
	// Find needs the hint to tell a machine from a copy with the same UID. The watch has no hint, so it cannot.
	IDInHint func(lookupHint string) string
	// Named maps the name of each of a site's allow-lists to the fields of machine and cluster specs that it restricts.
	// A field is written as "VSphereMachine.template". A list without fields is one that the backend checks itself,
	// with the Bounds in its requests.
	Named map[string][]string
	// CheckOptionalLists, if set, refuses what a tenant's spec names against the lists that a site may leave out; see
	// Bounds.CheckOptional. It is called with each message in the spec, and names fields by their paths in that message.
	CheckOptionalLists func(bounds Bounds, part proto.Message) fault.Fields
	// Configure checks a site's block and reads the files that it names. It contacts nothing. It refuses
	// fields with fault.Fields, by their path within the block, such as "password_file".
	Configure func(block proto.Message, source Source) (Target, error)
}

// Target is a site that is ready to be connected to.
type Target struct {
	// Endpoint is the platform's address for people, without credentials.
	Endpoint string
	// Hosts has every host:port that the backend will dial.
	Hosts []string
	// Scope is the site's default scope, empty on a backend without scopes.
	Scope string
	// TenantScope makes a tenant's own name the default scope of its calls.
	TenantScope bool
	// ProbesEndpoint lets Validate dial a new cluster's endpoint, which must not be in use yet.
	ProbesEndpoint bool
	// Open returns the backend, which connects when first used. The worker opens it anew when the block
	// or a file that Configure read has changed.
	Open func(Env) Backend
}

// Env holds the dependencies that the worker gives a backend.
type Env struct {
	Log         *slog.Logger
	Clock       clockwork.Clock
	Interceptor Interceptor
	// SettleTime is the site's bound on how long the platform takes to show work that it has accepted.
	SettleTime time.Duration
}

// Interceptor wraps every request to a platform, to limit, count and trace it.
type Interceptor interface {
	// Do waits for the site's rate limit, runs request, and counts and traces it under operation, which
	// comes from a small fixed set of names.
	Do(ctx context.Context, operation string, request func(context.Context) error) error
	// Poll is like Do, for a watch's long poll. It skips the rate limit, which must not delay a watch, and does not
	// record the duration, which is meaningless for a long poll.
	Poll(ctx context.Context, operation string, request func(context.Context) error) error
}

// Typed adapts a function that takes the backend's own block type to the signature of Driver.Configure.
func Typed[Block proto.Message](configure func(Block, Source) (Target, error)) func(proto.Message, Source) (Target, error) {
	// The type assertion is safe: the config package passes a driver only the block that has the driver's name.
	return func(block proto.Message, source Source) (Target, error) { return configure(block.(Block), source) }
}
