"""rxnc"""
