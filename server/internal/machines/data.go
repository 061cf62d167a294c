package machines

import (
	"cmp"
	"encoding/json"
	"time"

	"golang.org/x/crypto/ssh"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/sshcheck"
)

const defaultCheckTimeout = 20 * time.Minute

var errNoContent = fault.Invalid(fault.InvalidRequest, "bootstrap", "needs one of: text, data")

// dataOf returns the bootstrap data for the guest, with the check's SSH login added if there is a check. It returns nil
// if the request has no data.
func dataOf(bootstrap *lathev1.BootstrapData) (*backend.Data, error) {
	check := bootstrap.GetCheck()
	if bootstrap.GetContent() == nil {
		if bootstrap != nil && check == nil {
			return nil, errNoContent
		}
		return nil, nil
	}
	data := &backend.Data{Content: bootstrap.GetData(), Format: backend.Format(bootstrap.GetFormat())}
	if data.Content == nil {
		data.Content = []byte(bootstrap.GetText())
	}
	if data.Format == "" {
		data.Format = guessFormat(data.Content)
	}
	if check == nil {
		return data, nil
	}
	key, err := keyOf(check)
	if err != nil {
		return nil, err
	}
	if data.Format != backend.CloudConfig {
		return nil, fault.Invalid(fault.InvalidSpec, "bootstrap.check", "the check's login cannot be added to %s data", data.Format)
	}
	data.Content, err = sshcheck.AddLogin(data.Content, key.PublicKey())
	if err != nil {
		return nil, fault.Invalid(fault.InvalidSpec, "bootstrap.check", "the check's login cannot be added: %v", err)
	}
	data.Check.Seconds = int64(cmp.Or(check.GetTimeout().AsDuration(), defaultCheckTimeout).Seconds())
	return data, nil
}

func guessFormat(content []byte) backend.Format {
	var keys map[string]json.RawMessage
	err := json.Unmarshal(content, &keys)
	if err == nil && keys["ignition"] != nil {
		return backend.Ignition
	}
	return backend.CloudConfig
}

func keyOf(check *lathev1.BootstrapCheck) (ssh.Signer, error) {
	key, err := ssh.ParsePrivateKey([]byte(check.GetSsh().GetPrivateKey()))
	if err != nil {
		// The parser's error is left out, because it may quote the key.
		return nil, fault.Invalid(fault.InvalidRequest, "bootstrap.check.ssh.private_key", "must be an SSH private key without a passphrase")
	}
	return key, nil
}
