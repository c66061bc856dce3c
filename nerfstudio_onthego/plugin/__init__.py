"""Nerfstudio adapters. Every `ns-*` command imports these, so heavy libraries load on use."""
