// SPDX-License-Identifier: Apache-2.0
pragma solidity ^0.8.0;

// The subset of ERC-20 that a payer and the watcher use. The deployer owns the entire supply.
contract Token {
    event Transfer(address indexed from, address indexed to, uint256 value);

    uint8 public decimals;
    mapping(address => uint256) public balanceOf;

    constructor(uint8 decimalCount) {
        decimals = decimalCount;
        balanceOf[msg.sender] = type(uint256).max;
    }

    function transfer(address to, uint256 value) public returns (bool) {
        balanceOf[msg.sender] -= value;
        balanceOf[to] += value;
        emit Transfer(msg.sender, to, value);
        return true;
    }

    // Emits two Transfer events in one transaction, like an exchange's batch payout.
    function transferTwice(address to, uint256 value) external {
        transfer(to, value);
        transfer(to, value);
    }
}
