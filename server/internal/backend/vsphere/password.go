package vsphere

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// A session outlives a change of the password, in vCenter or in the config. So only a new login shows that the
// configured password works, and each one that fails brings the account closer to being locked.

const (
	// proofLife is how long a login counts as proof of the password.
	proofLife = 10 * time.Second
	// By default, vCenter locks an account after 5 refused logins within lockoutWindow. Once there have been maxRefusals,
	// no password is tried only to check it.
	lockoutWindow = 3 * time.Minute
	maxRefusals   = 2
)

// checkPassword fails a check of the site itself if the configured password does not work.
//
// The validation of a spec tries no password, and only warns of one that is known to be wrong. The controller repeats
// such validations on every lathe-server, which could lock the account and would hold up new clusters while the password
// is being changed.
func (d *datacenter) checkPassword(ctx context.Context, v *backend.Validation) error {
	s := d.site
	if v.Cluster != nil || len(v.Groups) > 0 {
		if _, refused := s.refusal.pending(s.Clock.Now()); refused != nil {
			v.Warn(backend.LoginTopic, "site", "the worker is still in an earlier session, and its last new login failed: %v", refused)
		}
		return nil
	}
	_, err := s.passwordChecks.Fresh(ctx, func() (struct{}, error) { return struct{}{}, d.provePassword(ctx) })
	if fault.Is(err, fault.SiteLoginRefused) {
		v.Fail(backend.LoginTopic, "site", "%v; the worker goes on in an earlier session until that ends", err)
		return nil
	}
	return err
}

// provePassword logs in and out beside the live session, unless a recent login has settled the matter.
func (d *datacenter) provePassword(ctx context.Context) error {
	s := d.site
	if s.refusal.wasAcceptedSince(s.Clock.Now().Add(-proofLife)) {
		return nil
	}
	if left, cause := s.refusal.pending(s.Clock.Now()); left > 0 {
		return fault.New(fault.SiteLoginRefused, "%v; the password is not tried again for %v", cause, left.Round(time.Second))
	}
	refusals, err := d.countRefusals(ctx)
	if err != nil {
		return err
	}
	if refusals >= maxRefusals {
		return fault.New(fault.SiteLoginRefused, "vCenter has refused %d logins of %s in the last %.0f minutes, so the password was not tried, "+
			"to keep the account from being locked", refusals, s.username, lockoutWindow.Minutes())
	}
	login, err := s.newSOAPLogin(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	s.logOutSOAP(ctx, login)
	return nil
}

// countRefusals returns how many logins of the site's user vCenter has refused lately, from any lathe-server or other
// program. It returns 0 if the user may not read those events.
func (d *datacenter) countRefusals(ctx context.Context) (int, error) {
	now, err := methods.GetCurrentTime(ctx, d)
	if err != nil {
		return 0, fmt.Errorf("reading vCenter's time: %w", err)
	}
	events, err := d.queryEvents(ctx, types.EventFilterSpec{
		EventTypeId: []string{"BadUsernameSessionEvent"},
		Time:        &types.EventFilterSpecByTime{BeginTime: new(now.Add(-lockoutWindow))},
	})
	own := filter(events, func(event types.BaseEvent) bool {
		return strings.EqualFold(withoutDomain(event.GetEvent().UserName), withoutDomain(d.site.username))
	})
	return len(own), err
}
