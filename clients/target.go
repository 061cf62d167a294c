package clients

import (
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/cluster-api-lathe/lathe/internal/pki"
)

const defaultPort = "7443"

// credentials is nil for plaintext.
func (s settings) credentials() (credentials.TransportCredentials, error) {
	switch {
	case s.tlsDir != "":
		files, err := pki.Open(s.tlsDir, slog.Default())
		if err != nil {
			return nil, err
		}
		return files.Credentials(), nil
	case s.tls != nil:
		return credentials.NewTLS(s.tls), nil
	}
	return nil, nil
}

// route returns gRPC's name for a target, and the options that reach it safely.
func route(target string, secure credentials.TransportCredentials) (string, []grpc.DialOption, error) {
	var addresses []string
	for member := range strings.SplitSeq(target, ",") {
		host, port, err := splitAddress(strings.TrimSpace(member))
		if err != nil {
			return "", nil, err
		}
		if secure == nil && !isLoopback(host) {
			return "", nil, fmt.Errorf("%s is not a loopback address, so it needs TLS: requests carry secrets", host)
		}
		addresses = append(addresses, net.JoinHostPort(host, port))
	}
	options := []grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy()}
	if secure != nil {
		options = []grpc.DialOption{grpc.WithTransportCredentials(secure)}
	}
	if len(addresses) == 1 {
		return "dns:///" + addresses[0], append(options, grpc.WithResolvers(repeatedLookups{resolver.Get("dns")})), nil
	}
	var state resolver.State
	for _, address := range addresses {
		// ServerName has each member's certificate checked against its own name.
		state.Addresses = append(state.Addresses, resolver.Address{Addr: address, ServerName: address})
	}
	list := manual.NewBuilderWithScheme("lathe")
	list.InitialState(state)
	return "lathe:///" + addresses[0], append(options, grpc.WithResolvers(list)), nil
}

var hostName = regexp.MustCompile(`^[-._a-zA-Z0-9]{1,254}$`)

func splitAddress(address string) (host, port string, err error) {
	host, port, err = net.SplitHostPort(address)
	if err != nil {
		host, port = strings.TrimSuffix(strings.TrimPrefix(address, "["), "]"), defaultPort
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 || (net.ParseIP(host) == nil && !hostName.MatchString(host)) {
		return "", "", fmt.Errorf("%q is not an address: write host:port, such as 127.0.0.1:%s", address, defaultPort)
	}
	return host, port, nil
}

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || (err == nil && ip.IsLoopback())
}
