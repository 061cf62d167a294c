package oci

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"
)

// request is one call whose signature has been checked.
type request struct {
	*http.Request
	raw  []byte
	body Doc
}

// answer is a status, headers, and either a body for JSON or plain text.
type answer struct {
	status  int
	headers map[string]string
	body    any
	text    []byte
}

func refuse(status int, code, format string, args ...any) *answer {
	return &answer{status: status, body: Doc{"code": code, "message": fmt.Sprintf(format, args...)}}
}

func invalid(format string, args ...any) *answer {
	return refuse(http.StatusBadRequest, "InvalidParameter", format, args...)
}

func unseen() *answer {
	return refuse(http.StatusNotFound, "NotAuthorizedOrNotFound", "Authorization failed or requested resource not found.")
}

func notAuthenticated() *answer {
	return refuse(http.StatusUnauthorized, "NotAuthenticated", "The required information to complete authentication was not provided or was incorrect.")
}

func conflict(format string, args ...any) *answer {
	return refuse(http.StatusConflict, "Conflict", format, args...)
}

func (a *answer) failed() bool { return a.status >= http.StatusBadRequest }

// freeze returns a copy with the body already encoded, since the body may be a resource that later requests change.
func (a *answer) freeze() *answer {
	frozen := *a
	if a.body != nil {
		encoded, _ := json.Marshal(a.body) // It came from JSON, or from this package.
		frozen.body = json.RawMessage(encoded)
	}
	return &frozen
}

func (a *answer) write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("opc-request-id", rand.Text()[:12])
	for name, value := range a.headers {
		w.Header().Set(name, value)
	}
	w.WriteHeader(a.status)
	// After an error, the client has gone.
	switch body := a.body.(type) {
	case nil:
		_, _ = w.Write(a.text)
	case json.RawMessage:
		_, _ = w.Write(body)
	default:
		_ = json.NewEncoder(w).Encode(body)
	}
}

// route serves an operation, under the SDK's name for it.
func (c *Cloud) route(operation, pattern string, serve func(*request) *answer) {
	c.routes.HandleFunc(pattern, func(w http.ResponseWriter, raw *http.Request) {
		r, refusal := c.readRequest(raw)
		if refusal != nil {
			refusal.write(w)
			return
		}
		c.awaitRelease(operation)
		var result *answer
		var lose bool
		c.locked(func() {
			before := c.revision()
			result = c.intercept(operation, r)
			if result == nil {
				result = c.checkGovernance(operation, r)
			}
			if result == nil {
				result = serve(r)
			}
			result = result.freeze()
			lose = c.takeLoss(operation)
			if !lose && c.revision() != before {
				lose = c.takeLoss(AnyChange)
			}
		})
		if lose {
			panic(http.ErrAbortHandler)
		}
		result.write(w)
	})
}

func (c *Cloud) readRequest(raw *http.Request) (*request, *answer) {
	r := &request{Request: raw}
	var err error
	r.raw, err = io.ReadAll(io.LimitReader(raw.Body, 1<<20))
	if err == nil && len(r.raw) > 0 {
		err = json.Unmarshal(r.raw, &r.body)
	}
	if err != nil {
		return nil, refuse(http.StatusBadRequest, "CannotParseRequest", "Incorrectly formatted request.")
	}
	if !r.isSignedBy(c.key()) {
		return nil, notAuthenticated()
	}
	if len(raw.Header.Get("opc-retry-token")) > 64 {
		return nil, invalid("opc-retry-token must be at most 64 characters")
	}
	if path := emptyString(r.body, ""); path != "" {
		return nil, invalid("%s must not be empty", path)
	}
	return r, nil
}

var signatureParameter = regexp.MustCompile(`(\w+)="([^"]*)"`)

func (r *request) signatureParameters() map[string]string {
	parameters := map[string]string{}
	for _, match := range signatureParameter.FindAllStringSubmatch(r.Header.Get("Authorization"), -1) {
		parameters[match[1]] = match[2]
	}
	return parameters
}

func (r *request) isSignedBy(key *rsa.PrivateKey) bool {
	parameters := r.signatureParameters()
	needed, signed := []string{"date", "(request-target)", "host"}, strings.Fields(parameters["headers"])
	if r.Method == http.MethodPost || r.Method == http.MethodPut {
		needed = append(needed, "content-length", "content-type", "x-content-sha256")
		if sum := sha256.Sum256(r.raw); r.Header.Get("x-content-sha256") != base64.StdEncoding.EncodeToString(sum[:]) {
			return false
		}
	}
	var lines []string
	for _, name := range signed {
		value := map[string]string{"(request-target)": strings.ToLower(r.Method) + " " + r.RequestURI, "host": r.Host}[name]
		lines = append(lines, name+": "+value+r.Header.Get(name))
	}
	sum := sha256.Sum256([]byte(strings.Join(lines, "\n")))
	signature, _ := base64.StdEncoding.DecodeString(parameters["signature"]) // What is not base64 fails below.
	date, err := http.ParseTime(r.Header.Get("date"))
	return err == nil && time.Since(date).Abs() < 5*time.Minute && slices.Equal(signed, needed) && parameters["algorithm"] == "rsa-sha256" &&
		slices.Contains([]string{Tenancy + "/" + User + "/" + Fingerprint, "ST$" + SessionToken}, parameters["keyId"]) &&
		rsa.VerifyPKCS1v15(&key.PublicKey, crypto.SHA256, sum[:], signature) == nil
}

// emptyString returns the path of a field that is set to "", which OCI validates as a value.
func emptyString(doc Doc, prefix string) string {
	for key, value := range doc {
		if slices.Contains([]string{"metadata", "extendedMetadata", "freeformTags", "definedTags"}, key) {
			continue
		}
		if value == "" {
			return prefix + key
		}
		for _, inner := range append(doc.Items(key), doc.At(key)) {
			if path := emptyString(inner, prefix+key+"."); path != "" {
				return path
			}
		}
	}
	return ""
}
