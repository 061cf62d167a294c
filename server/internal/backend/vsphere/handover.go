package vsphere

import (
	"context"
	"net/http"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// A session outlives its password. An edited site carries on in the sessions that it had, so a new password may
// reach the workers before it reaches vCenter. Otherwise each worker would try it at once, and lock the account.

// TakeOver takes the sessions of the site that s replaces, if they are the same user's at the same vCenter.
func (s *site) TakeOver(replaced backend.Backend) {
	old, ok := replaced.(*site)
	if !ok || old.url.String() != s.url.String() || old.username != s.username {
		return
	}
	if current := old.session.Load(); current != nil && !current.expired.Load() {
		current.handedOver.Store(true)
		s.inherited.Store(current.cookie)
	} else {
		s.inherited.Store(old.inherited.Swap(nil))
	}
	if theirs := old.rest.Load(); theirs != nil {
		old.handedOverREST.Store(theirs)
		ours := s.newRESTClient()
		ours.SessionID(theirs.SessionID())
		s.rest.Store(ours)
	}
}

// resume returns the session that was taken over, or nil if there is none or it has ended.
func (s *site) resume(ctx context.Context) (*session, error) {
	cookie := s.inherited.Load()
	if cookie == nil {
		return nil, nil
	}
	client := s.newSOAPClient()
	client.Jar.SetCookies(s.url, []*http.Cookie{cookie})
	vim := meteredSOAP{s.Meter, client}
	content, err := methods.GetServiceContent(ctx, vim)
	if err != nil {
		return nil, err
	}
	found, err := s.findDatacenter(ctx, vim, content)
	switch {
	case isFault[*types.NotAuthenticated](err):
		s.inherited.Store(nil)
		return nil, nil
	case err != nil:
		return nil, err
	}
	s.inherited.Store(nil)
	return s.newSession(client, found), nil
}
