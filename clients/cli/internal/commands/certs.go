package commands

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	authentication "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/cluster-api-lathe/lathe/internal/pki"
)

const year = 365 * 24 * time.Hour

func (a *app) certsCommand() *cobra.Command {
	return commandGroup(
		"certs",
		"Make certificates for workers and their clients",
		a.initCommand(),
		a.issueCommand(),
		a.rotateCommand(),
		a.adminCommand(),
	)
}

// caFlags are the flags of a command that works on a CA's directory.
type caFlags struct {
	dir      string
	lifetime time.Duration
}

// caCommand returns a command that reads the keyring in --ca-dir, and then calls run. Each word of use after the first
// stands for one required argument.
func (a *app) caCommand(
	use, short string,
	lifetime time.Duration,
	run func(f caFlags, k pki.Keyring, args []string) error,
) *cobra.Command {
	var f caFlags
	command := &cobra.Command{Use: use, Short: short, Args: cobra.ExactArgs(strings.Count(use, " "))}
	command.Example = "  lathe certs " + use + " --ca-dir lathe-ca"
	command.RunE = a.runLocally(func(_ context.Context, args []string) error {
		if f.lifetime < time.Second || f.lifetime > 20*year {
			return invalid("--lifetime must be from 1s to 20 years")
		}
		keyring, err := loadKeyring(f.dir)
		switch {
		case err != nil:
			return invalid("--ca-dir: %v", err)
		case use == "init" && len(keyring.Bundle()) > 0:
			return invalid("--ca-dir: %s has a CA already; `lathe certs rotate` replaces it", f.dir)
		case use != "init" && keyring.Signing == nil:
			return invalid("--ca-dir: %s has no CA; `lathe certs init` makes one", f.dir)
		}
		return run(f, keyring, args)
	})
	command.Flags().StringVar(&f.dir, "ca-dir", "lathe-ca", "the CA's `directory`, to be kept secret")
	command.Flags().DurationVar(&f.lifetime, "lifetime", lifetime, "how long the new certificate is valid")
	return command
}

// loadKeyring reads a CA's directory. A missing file, or a missing directory, is no error.
func loadKeyring(dir string) (pki.Keyring, error) {
	files := map[string][]byte{}
	for _, name := range pki.KeyringFiles {
		text, err := pki.ReadFile(dir, name)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return pki.Keyring{}, err
		}
		files[name] = text
	}
	return pki.ReadKeyring(files)
}

// saveKeyring writes a keyring to dir, removes the files that it no longer has, and prints the message.
func (a *app) saveKeyring(dir string, k pki.Keyring, message string) error {
	files := k.Files()
	for _, name := range pki.KeyringFiles {
		var err error
		if text, kept := files[name]; kept {
			err = pki.WriteFile(dir, name, text)
		} else {
			err = os.Remove(filepath.Join(dir, name))
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	_, err := fmt.Fprintln(a.stdout, message)
	return err
}

func (a *app) initCommand() *cobra.Command {
	return a.caCommand("init", "Make a CA", 5*year, func(f caFlags, k pki.Keyring, _ []string) (err error) {
		k.Signing, err = pki.NewCA(time.Now(), f.lifetime)
		if err != nil {
			return err
		}
		return a.saveKeyring(f.dir, k, "The CA is in "+f.dir+". Whoever can read that can call its workers under any name.")
	})
}

func (a *app) rotateCommand() *cobra.Command {
	return a.caCommand(
		"rotate",
		"Take the next of three steps to a new CA",
		5*year,
		func(f caFlags, k pki.Keyring, _ []string) (err error) {
			var step string
			switch {
			case k.Next != nil:
				step = "Step 2 of 3: the new CA signs."
				k.Promote()
			case len(k.Previous) > 0:
				step = "Step 3 of 3: the old CA is no longer trusted."
				k.Previous = nil
			default:
				step = "Step 1 of 3: a new CA is trusted."
				k.Next, err = pki.NewCA(time.Now(), f.lifetime)
				if err != nil {
					return err
				}
			}
			return a.saveKeyring(f.dir, k, step+" Issue every worker's and client's files again, and put them in place.")
		},
	)
}

func (a *app) issueCommand() *cobra.Command {
	var (
		hosts []string
		out   string
	)
	command := a.caCommand(
		"issue NAME",
		"Issue or renew a client's certificate, or with --hosts a worker's",
		year,
		func(f caFlags, k pki.Keyring, args []string) error {
			if len(args[0]) == 0 || len(args[0]) > 128 {
				return invalid("NAME must have from 1 to 128 characters")
			}
			for _, host := range hosts {
				_, err := netip.ParseAddr(host)
				isIP := err == nil
				isDNSName := len(validation.IsDNS1123Subdomain(strings.TrimPrefix(host, "*."))) == 0
				if !isIP && !isDNSName {
					return invalid("--hosts: %q is neither an IP address nor a lower-case DNS name", host)
				}
			}
			return a.writeCertificate(out, k, pki.Subject{Name: args[0], Hosts: hosts}, f.lifetime)
		},
	)
	command.Flags().StringSliceVar(&hosts, "hosts", nil, "the `names` and addresses at which clients reach the worker")
	command.Example = "  lathe certs issue pool --hosts workers.example.com --out worker\n  lathe certs issue lathe-controller --out controller"
	addOutFlag(command, &out)
	return command
}

func addOutFlag(command *cobra.Command, out *string) {
	command.Flags().StringVar(out, "out", "", "the `directory` for tls.crt, tls.key and ca.crt, as --tls-dir takes it")
	_ = command.MarkFlagRequired("out") // The flag exists.
}

// writeCertificate issues a certificate, and writes it to dir with its key and the CAs to trust. It expires no later than its CA.
func (a *app) writeCertificate(dir string, k pki.Keyring, subject pki.Subject, lifetime time.Duration) error {
	old, _ := pki.ReadFile(dir, pki.CertFile) // Most often there is none.
	if present, _ := pki.ReadBundle(old); len(present) > 0 && present[0].IsCA {
		return invalid("--out: %s holds a CA, which would be lost", dir)
	}
	lifetime = min(lifetime, time.Until(k.Signing.Leaf.NotAfter))
	if lifetime <= 0 {
		return invalid("the CA has expired")
	}
	leaf, err := k.Signing.Issue(subject, time.Now(), lifetime)
	if err != nil {
		return err
	}
	if err := pki.WriteFile(dir, pki.CAFile, k.Bundle().PEM()); err != nil {
		return err
	}
	if err := pki.WriteFile(dir, pki.KeyFile, leaf.KeyPEM); err != nil {
		return err
	}
	if err := pki.WriteFile(dir, pki.CertFile, leaf.CertPEM); err != nil {
		return err
	}
	expiry := leaf.Leaf.NotAfter.Format(time.RFC3339)
	_, err = fmt.Fprintf(a.stdout, "The certificate of %s is in %s, valid until %s.\n", sanitize(subject.Name), dir, expiry)
	return err
}

const adminHints = `
  kubectl port-forward --namespace %s service/lathe-workers 7443 &
  export LATHE_TLS_DIR=%s
  lathe site list
  %s 127.0.0.1:7443 lathe.v1.SiteService/List
`

func (a *app) adminCommand() *cobra.Command {
	var (
		m              managementCluster
		namespace, out string
		lifetime       time.Duration
		readOnly       bool
	)
	command := &cobra.Command{
		Use:     "admin",
		Short:   "Get short-lived credentials for an installed Lathe, with the right to read its CA's Secret",
		Example: "  lathe certs admin --out admin-tls",
		Args:    cobra.NoArgs,
		RunE: a.runLocally(func(ctx context.Context, _ []string) error {
			if lifetime < time.Second || lifetime > 24*time.Hour {
				return invalid("--lifetime must be from 1s to 24h")
			}
			keyring, user, err := m.readCA(ctx, namespace)
			if err != nil {
				return err
			}
			name := "admin:" + user
			if readOnly {
				name = "reader:" + user
			}
			if err := a.writeCertificate(out, keyring, pki.Subject{Name: name}, lifetime); err != nil {
				return err
			}
			_, err = fmt.Fprintf(a.stdout, adminHints, shellQuote(namespace), shellQuote(out), grpcurlWith(out))
			return err
		}),
	}
	m.addFlags(command)
	addOutFlag(command, &out)
	command.Flags().StringVarP(&namespace, "namespace", "n", "lathe-system", "the `namespace` that Lathe is installed in")
	command.Flags().DurationVar(&lifetime, "lifetime", time.Hour, "how long the credentials are valid, up to 24h")
	command.Flags().BoolVar(&readOnly, "read-only", false, "get credentials that can change nothing")
	return command
}

// readCA returns the keyring of an installed Lathe, and the name under which the API server knows the caller. That name
// goes into the certificate, so that the workers' audit logs show who called.
func (m *managementCluster) readCA(ctx context.Context, namespace string) (k pki.Keyring, user string, err error) {
	var (
		secret corev1.Secret
		review authentication.SelfSubjectReview
	)
	if err := m.connect(); err != nil {
		return k, "", err
	}
	if err := m.read(ctx, namespace+"/lathe-ca", &secret); err != nil {
		return k, "", err
	}
	if err := m.Create(ctx, &review); err != nil {
		return k, "", err
	}
	k, err = pki.ReadKeyring(secret.Data)
	if k.Signing == nil {
		return k, "", errors.Join(errors.New("the Secret lathe-ca has no CA that signs yet"), err)
	}
	return k, review.Status.UserInfo.Username, nil
}
