package vcenter

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"time"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

type sessions struct {
	password string
	soap     map[string]*simulator.Session
	rest     map[string]bool
	// failures has the time of each recent wrong password.
	failures  []time.Time
	lockedOut bool
}

// vCenter's default lockout policy. Here a locked account stays locked.
const (
	lockoutFailures = 5
	lockoutWindow   = 3 * time.Minute
)

// admits checks a login. v.mu is held.
func (s *sessions) admits(user, password string) bool {
	if user == Username && password != s.password {
		s.failures = append(slices.DeleteFunc(s.failures, func(at time.Time) bool { return time.Since(at) > lockoutWindow }), time.Now())
		s.lockedOut = s.lockedOut || len(s.failures) >= lockoutFailures
	}
	return user == Username && password == s.password && !s.lockedOut
}

// LockedOut reports whether too many wrong passwords have locked the account.
func (v *VCenter) LockedOut() (locked bool) {
	v.locked(func() { locked = v.lockedOut })
	return locked
}

// Password returns Username's password.
func (v *VCenter) Password() (password string) {
	v.locked(func() { password = v.password })
	return password
}

// SetPassword changes the password for later logins.
func (v *VCenter) SetPassword(password string) { v.locked(func() { v.password = password }) }

// Sessions counts the live SOAP and REST sessions.
func (v *VCenter) Sessions() (count int) {
	v.locked(func() { count = len(v.soap) + len(v.rest) })
	return count
}

// ExpireSessions ends every session.
func (v *VCenter) ExpireSessions() {
	v.locked(func() {
		clear(v.rest)
		for key := range v.soap {
			v.endSession(key)
		}
	})
}

// Restart cuts every connection, and forgets the sessions and the tasks that have ended.
func (v *VCenter) Restart() {
	defer v.Outage()()
	v.ExpireSessions()
	v.ForgetTasks()
}

func (v *VCenter) endSession(key string) {
	for ref, c := range v.collectors {
		if c.session == key {
			v.destroyCollector(ref)
		}
	}
	for _, object := range v.soap[key].AllReference("") {
		if view, ok := object.(*simulator.ContainerView); ok {
			v.objects.RemoveHandler(view)
		}
	}
	delete(v.soap, key)
}

func (a *api) Login(ctx *simulator.Context, req *types.Login) soap.HasFault {
	if !a.v.admits(req.UserName, req.Password) {
		a.v.logRefusedLogin(req.UserName)
		return refuse("Cannot complete login due to an incorrect user name or password.", &types.InvalidLogin{})
	}
	answer := a.v.objects.SessionManager().Login(ctx, req)
	if answer.Fault() == nil {
		a.v.soap[ctx.Session.Key] = ctx.Session
	}
	return answer
}

func (a *api) Logout(ctx *simulator.Context, _ *types.Logout) soap.HasFault {
	a.v.endSession(ctx.Session.Key)
	return &methods.LogoutBody{Res: &types.LogoutResponse{}}
}

const restSessionHeader = "vmware-api-session-id"

func (v *VCenter) serveREST(answer *httptest.ResponseRecorder, r *http.Request) {
	v.calls["REST"]++
	user, password, _ := r.BasicAuth()
	aboutSession, id := strings.HasSuffix(r.URL.Path, "/cis/session"), r.Header.Get(restSessionHeader)
	login := aboutSession && v.admits(user, password)
	if !login && !v.rest[id] {
		answer.WriteHeader(http.StatusUnauthorized)
		return
	}
	v.restRoutes.ServeHTTP(answer, r)
	var session struct{ Value string }
	if login && json.Unmarshal(answer.Body.Bytes(), &session) == nil {
		v.rest[session.Value] = true
	} else if aboutSession && r.Method == http.MethodDelete {
		delete(v.rest, id)
	}
}
