package machines

import (
	"context"
	"fmt"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/keylock"
)

// identity identifies a machine or cluster independently of the site, since several sites may reach the same platform.
type identity struct {
	platformID backend.PlatformID
	key        backend.Key
	cluster    bool
}

// locks lets one call at a time in this process change a machine. That only avoids duplicate work: other lathe-servers
// have locks of their own, so backends must be safe under concurrent changes.
type locks struct{ keylock.Locks[identity] }

func (l *locks) acquire(ctx context.Context, id identity) (release func(), err error) {
	release, err = l.Lock(ctx, id)
	if err != nil {
		return nil, fmt.Errorf("waiting for another call on %q: %w", id.key.Name, err)
	}
	return release, nil
}
