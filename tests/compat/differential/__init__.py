"""Sends the same requests to ZooKeeper and to the server under test, and compares."""
