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
	return group("certs", "Make certificates for workers and their clients", a.initCommand(), a.issueCommand(), a.rotateCommand(), a.adminCommand())
}

// caFlags are those of a command that works on a CA's directory.
type caFlags struct {
	dir      string
	lifetime time.Duration
}

func (a *app) caCommand(use, short string, lifetime time.Duration, run func(f caFlags, k pki.Keyring, args []string) error) *cobra.Command {
	var f caFlags
	command := &cobra.Command{Use: use, Short: short, Args: cobra.ExactArgs(strings.Count(use, " ")), RunE: a.local(func(_ context.Context, args []string) error {
		if f.lifetime < time.Second || f.lifetime > 20*year {
			return invalid("--lifetime must be from 1s to 20 years")
		}
		files := map[string][]byte{}
		for _, name := range pki.KeyringFiles {
			text, err := pki.ReadFile(f.dir, name)
			if files[name] = text; err != nil && !errors.Is(err, fs.ErrNotExist) {
				return invalid("--ca-dir: %v", err)
			}
		}
		keyring, err := pki.ReadKeyring(files)
		switch {
		case err != nil:
			return invalid("--ca-dir: %v", err)
		case use == "init" && len(keyring.Bundle()) > 0:
			return invalid("--ca-dir: %s has a CA already; `lathe certs rotate` replaces it", f.dir)
		case use != "init" && keyring.Signing == nil:
			return invalid("--ca-dir: %s has no CA; `lathe certs init` makes one", f.dir)
		}
		return run(f, keyring, args)
	})}
	command.Flags().StringVar(&f.dir, "ca-dir", "lathe-ca", "the CA's `directory`, to be kept secret")
	command.Flags().DurationVar(&f.lifetime, "lifetime", lifetime, "how long the new certificate is valid")
	return command
}

func (a *app) saveKeyring(dir string, k pki.Keyring, news string) error {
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
	_, err := fmt.Fprintln(a.stdout, news)
	return err
}

func (a *app) initCommand() *cobra.Command {
	return a.caCommand("init", "Make a CA", 5*year, func(f caFlags, k pki.Keyring, _ []string) (err error) {
		if k.Signing, err = pki.NewCA(time.Now(), f.lifetime); err != nil {
			return err
		}
		return a.saveKeyring(f.dir, k, "The CA is in "+f.dir+". Whoever can read that can call its workers under any name.")
	})
}

func (a *app) rotateCommand() *cobra.Command {
	return a.caCommand("rotate", "Take the next of three steps to a new CA", 5*year, func(f caFlags, k pki.Keyring, _ []string) (err error) {
		var step string
		switch {
		case k.Next != nil:
			step = "Step 2 of 3: the new CA signs."
			k.Promote()
		case len(k.Previous) > 0:
			step, k.Previous = "Step 3 of 3: the old CA is no longer trusted.", nil
		default:
			step = "Step 1 of 3: a new CA is trusted."
			if k.Next, err = pki.NewCA(time.Now(), f.lifetime); err != nil {
				return err
			}
		}
		return a.saveKeyring(f.dir, k, step+" Issue every worker's and client's files again, and put them in place.")
	})
}

func (a *app) issueCommand() *cobra.Command {
	var (
		hosts []string
		out   string
	)
	command := a.caCommand("issue NAME", "Issue or renew a client's certificate, or with --hosts a worker's", year, func(f caFlags, k pki.Keyring, args []string) error {
		if len(args[0]) == 0 || len(args[0]) > 128 {
			return invalid("NAME must have from 1 to 128 characters")
		}
		for _, host := range hosts {
			if _, err := netip.ParseAddr(host); err != nil && len(validation.IsDNS1123Subdomain(strings.TrimPrefix(host, "*."))) > 0 {
				return invalid("--hosts: %q is neither an IP address nor a lower-case DNS name", host)
			}
		}
		return a.writeLeaf(out, k, pki.Subject{Name: args[0], Hosts: hosts}, f.lifetime)
	})
	command.Flags().StringSliceVar(&hosts, "hosts", nil, "the `names` and addresses at which clients reach the worker")
	addOutFlag(command, &out)
	return command
}

func addOutFlag(command *cobra.Command, out *string) {
	command.Flags().StringVar(out, "out", "", "the `directory` for tls.crt, tls.key and ca.crt, as --tls-dir takes it")
	_ = command.MarkFlagRequired("out") // The flag exists.
}

func (a *app) writeLeaf(dir string, k pki.Keyring, subject pki.Subject, lifetime time.Duration) error {
	old, _ := pki.ReadFile(dir, pki.CertFile) // Most often there is none.
	if present, _ := pki.ReadBundle(old); len(present) > 0 && present[0].IsCA {
		return invalid("--out: %s holds a CA, which would be lost", dir)
	}
	if lifetime = min(lifetime, time.Until(k.Signing.Leaf.NotAfter)); lifetime <= 0 {
		return invalid("the CA has expired")
	}
	leaf, err := k.Signing.Issue(subject, time.Now(), lifetime)
	if err != nil {
		return err
	}
	err = errors.Join(pki.WriteFile(dir, pki.CAFile, k.Bundle().PEM()), pki.WriteFile(dir, pki.KeyFile, leaf.KeyPEM), pki.WriteFile(dir, pki.CertFile, leaf.CertPEM))
	if err == nil {
		_, err = fmt.Fprintf(a.stdout, "The certificate of %s is in %s, valid until %s.\n", plain(subject.Name), dir, leaf.Leaf.NotAfter.Format(time.RFC3339))
	}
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
		m              management
		namespace, out string
		lifetime       time.Duration
		readOnly       bool
	)
	command := &cobra.Command{
		Use: "admin", Short: "Get short-lived credentials for an installed Lathe, with the right to read its CA's Secret", Args: cobra.NoArgs,
		RunE: a.local(func(ctx context.Context, _ []string) error {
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
			if err := a.writeLeaf(out, keyring, pki.Subject{Name: name}, lifetime); err != nil {
				return err
			}
			_, err = fmt.Fprintf(a.stdout, adminHints, quote(namespace), quote(out), grpcurlWith(out))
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

// readCA also returns the user's name, for the workers' audit lines.
func (m *management) readCA(ctx context.Context, namespace string) (k pki.Keyring, user string, err error) {
	var (
		secret corev1.Secret
		review authentication.SelfSubjectReview
	)
	if err := m.connect(); err != nil {
		return k, "", err
	}
	if err := errors.Join(m.read(ctx, namespace+"/lathe-ca", &secret), m.Create(ctx, &review)); err != nil {
		return k, "", err
	}
	if k, err = pki.ReadKeyring(secret.Data); k.Signing == nil {
		return k, "", errors.Join(errors.New("the Secret lathe-ca has no CA that signs yet"), err)
	}
	return k, review.Status.UserInfo.Username, nil
}
