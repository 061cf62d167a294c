package vsphere

import (
	"context"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// account holds one user's logins at one vCenter.
//
// An edited site shares the account of the site that it replaces. A login stays valid when its password changes,
// so a new password may reach the lathe-servers before it reaches vCenter. Without sharing, each lathe-server would try
// the new password at once, and vCenter would lock the user out.
type account struct {
	// sites counts the open sites that share the account. The last one to close logs out.
	sites atomic.Int32
	soap  *loginCache[soapLogin]
	rest  *loginCache[restLogin]
}

// newAccount returns an account that one site uses, and that has not logged in.
func newAccount() *account {
	a := &account{soap: newLoginCache[soapLogin](), rest: newLoginCache[restLogin]()}
	a.sites.Store(1)
	return a
}

// InheritSessions makes s share the account of the site that it replaces, if that is the same user's at the same vCenter.
func (s *site) InheritSessions(replaced backend.Backend) {
	old, ok := replaced.(*site)
	if !ok || old.url.String() != s.url.String() || old.username != s.username {
		return
	}
	old.account.sites.Add(1)
	s.account = old.account
}

// leaveAccount logs out, unless another site still uses the account.
func (s *site) leaveAccount(ctx context.Context) {
	remaining := s.account.sites.Add(-1)
	if remaining > 0 {
		return
	}
	if login := s.account.rest.current.Load(); login != nil {
		s.logOutREST(ctx, login)
	}
	if login := s.account.soap.current.Load(); login != nil {
		s.logOutSOAP(ctx, login)
	}
}

// loginCache holds the live login to one API, if there is one.
type loginCache[Login any] struct {
	// loggingIn is a semaphore and not a mutex, so that waiting for it ends with the caller's context.
	loggingIn *semaphore.Weighted
	current   atomic.Pointer[Login]
}

func newLoginCache[Login any]() *loginCache[Login] {
	return &loginCache[Login]{loggingIn: semaphore.NewWeighted(1)}
}

// get returns the live login, and calls logIn if there is none. It first waits for a login that is under way,
// which may be another site's.
func (c *loginCache[Login]) get(ctx context.Context, logIn func(context.Context) (*Login, error)) (*Login, error) {
	if err := c.loggingIn.Acquire(ctx, 1); err != nil {
		return nil, fmt.Errorf("waiting for a login to vCenter: %w", err)
	}
	defer c.loggingIn.Release(1)
	if login := c.current.Load(); login != nil {
		return login, nil
	}
	login, err := logIn(ctx)
	if err != nil {
		return nil, err
	}
	c.current.Store(login)
	return login, nil
}

// forget drops a login that vCenter has ended. A newer login stays.
func (c *loginCache[Login]) forget(ended *Login) {
	c.current.CompareAndSwap(ended, nil)
}

// holds reports whether login is the live one, as far as is known.
func (c *loginCache[Login]) holds(login *Login) bool {
	return c.current.Load() == login
}
