// Package capi tests the controller against a real kube-apiserver and Cluster API's real managers. Each test has a
// namespace, and its own worker and controller processes, which run from `make release`'s files under their shipped
// ServiceAccounts and arguments.
package capi
