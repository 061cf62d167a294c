package bench

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// auditLog is the API server's own record of the provider's requests.
type auditLog struct {
	t         testing.TB
	dir, path string
	// read has the requests in the file's first readBytes.
	read      []apiRequest
	readBytes int64
}

type apiRequest struct {
	Verb, UserAgent          string
	User                     struct{ Username string }
	ObjectRef                struct{ Resource, Subresource, Name string }
	ResponseStatus           struct{ Code int }
	RequestReceivedTimestamp time.Time
}

func (r apiRequest) kind() string {
	return strings.TrimSpace(r.Verb + " " + r.ObjectRef.Resource + " " + r.ObjectRef.Subresource)
}

func (r apiRequest) isWrite() bool { return r.Verb != "get" && r.Verb != "list" }

// wasCutOff reports whether a request failed before the API server had read its object, as when its sender exits.
func (r apiRequest) wasCutOff() bool {
	return r.ObjectRef.Name == "" && r.ResponseStatus.Code >= http.StatusBadRequest
}

// isProviders is false for Cluster API's requests, which share the workload clusters' user.
func (r apiRequest) isProviders() bool {
	return r.User.Username != "workload" || strings.HasPrefix(r.UserAgent, "lathe") || strings.HasPrefix(r.UserAgent, "control/")
}

func newAuditLog(t testing.TB) *auditLog {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "policy"), []byte(`apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived, ResponseStarted]
rules: [{level: Metadata, users: [controller, worker, workload]}]
`), 0o600))
	return &auditLog{t: t, dir: dir, path: filepath.Join(dir, "log")}
}

func (a *auditLog) flags() []string {
	return []string{"audit-policy-file=" + filepath.Join(a.dir, "policy"), "audit-log-path=" + a.path, "audit-log-maxsize=10000"}
}

// requests returns all so far but watches and leases, in the order in which they ended.
func (a *auditLog) requests() []apiRequest {
	file, err := os.Open(a.path)
	require.NoError(a.t, err)
	defer func() { require.NoError(a.t, file.Close()) }()
	_, err = file.Seek(a.readBytes, io.SeekStart)
	require.NoError(a.t, err)
	text, err := io.ReadAll(file)
	require.NoError(a.t, err)
	wholeLines := text[:bytes.LastIndexByte(text, '\n')+1]
	a.readBytes += int64(len(wholeLines))
	for line := range bytes.Lines(wholeLines) {
		var request apiRequest
		require.NoError(a.t, json.Unmarshal(line, &request))
		if request.isProviders() && request.Verb != "watch" && request.ObjectRef.Resource != "leases" {
			a.read = append(a.read, request)
		}
	}
	return slices.Clip(a.read)
}

func countByKind(requests []apiRequest) map[string]int {
	counts := map[string]int{}
	for _, request := range requests {
		counts[request.kind()]++
	}
	return counts
}
