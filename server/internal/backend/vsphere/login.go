package vsphere

import (
	"context"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/vmware/govmomi/vapi/rest"
	"github.com/vmware/govmomi/vim25"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

const (
	firstLoginBackoff = time.Minute
	maxLoginBackoff   = 15 * time.Minute
)

// soapLogin is a login to vCenter's main API. It holds no client, so any site of the account can use it.
type soapLogin struct {
	cookies []*http.Cookie
	content types.ServiceContent
	// user is the user's name as vCenter spells it.
	user string
}

// restLogin is a login to vCenter's REST API, which only tags need.
type restLogin struct {
	sessionID string
}

// refusal backs off after vCenter rejects the password, so that retries do not lock the account.
type refusal struct {
	mu sync.Mutex
	// cause is nil unless the last login was refused.
	cause    *fault.Error
	backoff  time.Duration
	until    time.Time
	accepted time.Time
}

func (r *refusal) guard(s *site, login func() error) error {
	if left, cause := r.pending(s.Clock.Now()); left > 0 {
		return cause.After(left)
	}
	err := login()
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err == nil:
		r.cause = nil
		r.backoff = 0
		r.until = time.Time{}
		r.accepted = s.Clock.Now()
	case fault.Is(err, fault.SiteLoginRefused):
		r.cause = fault.New(fault.SiteLoginRefused, "vCenter refused the login of %s: %v", s.username, err)
		r.backoff = min(max(2*r.backoff, firstLoginBackoff), maxLoginBackoff)
		r.until = s.Clock.Now().Add(r.backoff)
		r.accepted = time.Time{}
		return r.cause.After(r.backoff)
	}
	return err
}

// pending returns how much of the backoff is left, and the refusal that began it, which is nil if the last login worked.
func (r *refusal) pending(now time.Time) (time.Duration, *fault.Error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.until.Sub(now), r.cause
}

// wasAcceptedSince reports whether the last login worked, and was made after a time.
func (r *refusal) wasAcceptedSince(then time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.accepted.After(then)
}

// logInSOAP makes the login that the site goes on to use.
func (s *site) logInSOAP(ctx context.Context) (*soapLogin, error) {
	login, err := s.newSOAPLogin(ctx)
	if err != nil {
		return nil, err
	}
	s.ownLogin = login
	return login, nil
}

func (s *site) newSOAPLogin(ctx context.Context) (*soapLogin, error) {
	client := s.newSOAPClient(nil)
	var content types.ServiceContent
	var user string
	err := s.refusal.guard(s, func() (err error) {
		content, err = methods.GetServiceContent(ctx, interceptedSOAP{s.Interceptor, client})
		if err != nil {
			return err
		}
		if content.About.ApiType != "VirtualCenter" || content.SessionManager == nil {
			return fault.New(fault.SiteMisconfigured, "%s is %s, not a vCenter", s.url.Host, content.About.FullName)
		}
		err = s.sendLogin(ctx, "Login", func(ctx context.Context) error {
			answer, err := methods.Login(ctx, client, &types.Login{
				This: *content.SessionManager, UserName: s.username, Password: s.password, Locale: "en_US",
			})
			if err == nil {
				user = answer.Returnval.UserName
			}
			return err
		})
		err = classify(ctx, err)
		if isFault[*types.NoPermission](err) {
			return fault.New(fault.SiteLoginRefused, "%v", err)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return &soapLogin{cookies: client.Jar.Cookies(s.url), content: content, user: user}, nil
}

// sendLogin runs a login request through the interceptor. If ctx ends once the request is under way, it still waits
// cleanupTimeout for the answer. Without the answer, nobody could use or end the session that vCenter has made.
func (s *site) sendLogin(ctx context.Context, operation string, request func(context.Context) error) error {
	return s.Interceptor.Do(ctx, operation, func(ctx context.Context) error {
		extended, cancel := context.WithCancel(context.WithoutCancel(ctx))
		defer cancel()
		cancelLater := func() { s.Clock.AfterFunc(cleanupTimeout, cancel) }
		stop := context.AfterFunc(ctx, cancelLater)
		defer stop()
		return request(extended)
	})
}

func (s *site) logOutSOAP(ctx context.Context, login *soapLogin) {
	vim := interceptedSOAP{s.Interceptor, s.newSOAPClient(login.cookies)}
	if _, err := methods.Logout(ctx, vim, &types.Logout{This: *login.content.SessionManager}); err != nil {
		s.Log.Debug("could not log out of vCenter", "error", err)
	}
}

func (s *site) logInREST(ctx context.Context) (*restLogin, error) {
	client := s.newRESTClient("")
	// sendLogin sends the request through the interceptor itself, so the transport must not.
	client.Transport = statusChecker{s.transport}
	err := s.restRefusal.guard(s, func() error {
		err := s.sendLogin(ctx, "REST", func(ctx context.Context) error {
			return client.Login(ctx, url.UserPassword(s.username, s.password))
		})
		if hasStatus(err, http.StatusUnauthorized) {
			return fault.New(fault.SiteLoginRefused, "%v", err)
		}
		return classify(ctx, err)
	})
	if err != nil {
		return nil, err
	}
	return &restLogin{sessionID: client.SessionID()}, nil
}

func (s *site) logOutREST(ctx context.Context, login *restLogin) {
	if err := s.newRESTClient(login.sessionID).Logout(ctx); err != nil {
		s.Log.Debug("could not log out of vCenter's REST API", "error", err)
	}
}

// newSOAPClient returns a client that uses the site's own connections and trust. Without cookies it is not logged in.
func (s *site) newSOAPClient(cookies []*http.Cookie) *soap.Client {
	client := soap.NewClient(s.url, false)
	client.Transport = statusChecker{s.transport}
	client.Namespace = "urn:" + vim25.Namespace
	client.Version = vim25.Version
	client.UserAgent = "lathe"
	client.Jar.SetCookies(s.url, cookies)
	return client
}

// newRESTClient returns a client that uses the site's own connections, trust and interceptor.
func (s *site) newRESTClient(sessionID string) *rest.Client {
	client := rest.NewClient(&vim25.Client{Client: s.newSOAPClient(nil)})
	client.Transport = interceptedREST{s.Interceptor, statusChecker{s.transport}}
	client.SessionID(sessionID)
	return client
}
