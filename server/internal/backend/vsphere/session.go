package vsphere

import (
	"context"
	"net/http"
	"net/url"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/vmware/govmomi/pbm"
	"github.com/vmware/govmomi/vapi/rest"
	"github.com/vmware/govmomi/vim25"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/flight"
)

const (
	firstLoginBackoff = time.Minute
	maxLoginBackoff   = 15 * time.Minute
	// cleanupTimeout bounds a call that should be made even though its caller has gone.
	cleanupTimeout = 3 * time.Second
)

// session is one SOAP login.
type session struct {
	vim        soap.RoundTripper
	policies   soap.RoundTripper
	datacenter *datacenter
	cookie     *http.Cookie
	expired    atomic.Bool
	// handedOver leaves the logout to the site that has replaced this one.
	handedOver atomic.Bool
}

// refusal remembers a refused password, so that retries do not lock the account. It is used only in a
// login's turn.
type refusal struct {
	cause   *fault.Error
	backoff time.Duration
	until   time.Time
}

func (r *refusal) guard(s *site, login func() error) error {
	if left := r.until.Sub(s.Clock.Now()); left > 0 {
		return r.cause.After(left)
	}
	err := login()
	switch {
	case err == nil:
		*r = refusal{}
	case fault.Is(err, fault.SiteLoginRefused):
		r.cause = fault.New(fault.SiteLoginRefused, "vCenter refused the login of %s: %v", s.username, err)
		r.backoff = min(max(2*r.backoff, firstLoginBackoff), maxLoginBackoff)
		r.until = s.Clock.Now().Add(r.backoff)
		return r.cause.After(r.backoff)
	}
	return err
}

// connect returns the live session, logging in if there is none.
func (s *site) connect(ctx context.Context) (*session, error) {
	if current := s.session.Load(); current != nil && !current.expired.Load() {
		return current, nil
	}
	return s.logins.Fresh(ctx, func() (*session, error) {
		last := s.session.Load()
		if last != nil && !last.expired.Load() {
			return last, nil
		}
		next, err := s.resume(ctx)
		if next == nil && err == nil {
			next, err = s.logIn(ctx)
		}
		if err != nil {
			return nil, err
		}
		if last != nil && last.datacenter.identity == next.datacenter.identity {
			next.datacenter = last.datacenter
		}
		s.session.Store(next)
		return next, nil
	})
}

func (s *site) newSOAPClient() *soap.Client {
	client := soap.NewClient(s.url, false)
	client.Transport = statusChecker{s.transport}
	client.Namespace, client.Version = "urn:"+vim25.Namespace, vim25.Version
	client.UserAgent = "lathe"
	return client
}

func (s *site) logIn(ctx context.Context) (*session, error) {
	client := s.newSOAPClient()
	vim := meteredSOAP{s.Meter, client}
	var content types.ServiceContent
	err := s.refusal.guard(s, func() (err error) {
		if content, err = methods.GetServiceContent(ctx, vim); err != nil {
			return err
		}
		if content.About.ApiType != "VirtualCenter" || content.SessionManager == nil {
			return fault.New(fault.SiteMisconfigured, "%s is %s, not a vCenter", s.url.Host, content.About.FullName)
		}
		_, err = methods.Login(ctx, vim, &types.Login{
			This: *content.SessionManager, UserName: s.username, Password: s.password, Locale: "en_US",
		})
		if isFault[*types.NoPermission](err) {
			return fault.New(fault.SiteLoginRefused, "%v", err)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	found, err := s.findDatacenter(ctx, vim, content)
	if err != nil {
		ctx, cancel := cleanupContext(ctx)
		defer cancel()
		s.logOut(ctx, vim, content)
		return nil, err
	}
	return s.newSession(client, found), nil
}

func (s *site) newSession(client *soap.Client, found *datacenter) *session {
	policies := client.NewServiceClient(pbm.Path, pbm.Namespace)
	policies.Transport, policies.Cookie = client.Transport, client.SessionCookie
	made := &session{vim: meteredSOAP{s.Meter, client}, policies: meteredSOAP{s.Meter, policies}, datacenter: found}
	for _, cookie := range client.Jar.Cookies(s.url) {
		if cookie.Name == soap.SessionCookieName {
			made.cookie = cookie
		}
	}
	return made
}

func (s *site) logOut(ctx context.Context, vim soap.RoundTripper, content types.ServiceContent) {
	if _, err := methods.Logout(ctx, vim, &types.Logout{This: *content.SessionManager}); err != nil {
		s.Log.Debug("could not log out of vCenter", "error", err)
	}
}

func (s *site) findDatacenter(ctx context.Context, vim soap.RoundTripper, content types.ServiceContent) (*datacenter, error) {
	objects, err := retrieveUnder(ctx, vim, content, content.RootFolder, []string{"Datacenter", "Folder"},
		[]types.PropertySpec{
			{Type: "Folder", PathSet: []string{"name", "parent"}},
			{Type: "Datacenter", PathSet: []string{"name", "parent", "vmFolder"}},
		})
	if err != nil {
		return nil, err
	}
	matches := newTree(objects, content.RootFolder, "").match(s.datacenter, "Datacenter")
	if len(matches) != 1 {
		return nil, fault.Invalid(fault.SiteMisconfigured, "datacenter", "%s", mismatch("datacenter", s.datacenter, matches))
	}
	found := matches[0]
	return &datacenter{
		site:      s,
		identity:  content.About.InstanceUuid + "/" + found.ref.Value,
		content:   content,
		ref:       found.ref,
		path:      found.path,
		vmFolder:  as[moref](found.values["vmFolder"]),
		tasks:     newTaskLog(),
		scans:     flight.NewShared[scan](),
		censuses:  flight.NewShared[[]vmSummary](),
		surveys:   flight.NewShared[*inventory](),
		resurveys: flight.NewShared[*inventory](),
	}, nil
}

// send makes a request, and repeats it once in a new session if the old one has ended. That is safe for any
// request, because vCenter did not act on it.
func (d *datacenter) send(ctx context.Context, api func(*session) soap.RoundTripper, request, response soap.HasFault) error {
	for repeated := false; ; repeated = true {
		current, err := d.site.connect(ctx)
		if err != nil {
			return err
		}
		if current.datacenter != d {
			return fault.New(fault.SiteChanged, "%s now leads to another vCenter or datacenter", d.site.url.Host)
		}
		err = api(current).RoundTrip(ctx, request, response)
		if !isFault[*types.NotAuthenticated](err) {
			return err
		}
		current.expired.Store(true)
		if repeated {
			return err
		}
		reflect.ValueOf(response).Elem().SetZero()
	}
}

// policyAPI sends requests to the storage policy service, which shares the SOAP session.
type policyAPI struct{ *datacenter }

func (p policyAPI) RoundTrip(ctx context.Context, request, response soap.HasFault) error {
	return p.send(ctx, func(s *session) soap.RoundTripper { return s.policies }, request, response)
}

// withREST runs call in the REST session, which only tags need, and once more if that session has ended.
func (s *site) withREST(ctx context.Context, call func(*rest.Client) error) error {
	for repeated := false; ; repeated = true {
		client, err := s.restLogins.Fresh(ctx, func() (*rest.Client, error) { return s.connectREST(ctx) })
		if err != nil {
			return err
		}
		err = call(client)
		if !hasStatus(err, http.StatusUnauthorized) || repeated {
			return classify(ctx, err)
		}
		s.rest.CompareAndSwap(client, nil)
	}
}

func (s *site) connectREST(ctx context.Context) (*rest.Client, error) {
	if client := s.rest.Load(); client != nil {
		return client, nil
	}
	client := s.newRESTClient()
	err := s.restRefusal.guard(s, func() error {
		err := client.Login(ctx, url.UserPassword(s.username, s.password))
		if hasStatus(err, http.StatusUnauthorized) {
			return fault.New(fault.SiteLoginRefused, "%v", err)
		}
		return classify(ctx, err)
	})
	if err != nil {
		return nil, err
	}
	s.rest.Store(client)
	return client, nil
}

func (s *site) newRESTClient() *rest.Client {
	client := rest.NewClient(&vim25.Client{Client: s.newSOAPClient()})
	client.Transport = meteredREST{s.Meter, statusChecker{s.transport}}
	return client
}

func cleanupContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
}
